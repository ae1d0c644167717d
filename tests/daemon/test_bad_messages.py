"""Bad and oversized input on every route of a real agent, from a command and from a paired Mac."""

import asyncio
import http.client
import json
import socket
import threading
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass
from ssl import SSLContext

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from tests.support.in_process import agents_in
from thunderloom.protocol import activity, control, peer
from thunderloom.protocol.route import MAX_MESSAGE_BYTES, ErrorResponse
from thunderloom.protocol.version_check import VersionCheck

TEXT = st.text(max_size=12)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)


@dataclass(frozen=True)
class Listener:
    """One of the agent's two listeners, with credentials for it."""

    port: int
    routes: list
    headers: dict
    tls: SSLContext | None = None

    def connect(self):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        plain = socket.create_connection(("127.0.0.1", self.port), timeout=30)
        connection.sock = self.tls.wrap_socket(plain) if self.tls else plain
        return closing(connection)

    def post(self, route, body):
        with self.connect() as connection:
            connection.request("POST", route.path, body, self.headers)
            return connection.getresponse().read()

    def refusal(self, route, body):
        answer = self.post(route, body).lstrip()
        assert answer.startswith(b"!"), answer[:200]
        problems = ErrorResponse.model_validate_json(answer[1:]).problems
        assert all(item.cause and item.fix and item.code != "internal" for item in problems), answer
        assert len(answer) < 10_000
        return problems[0]


@pytest.fixture(scope="module")
def listeners(tmp_path_factory):
    """The agents run on a thread, so that the tests can block."""

    async def open_listeners():
        start = await stack.enter_async_context(agents_in(tmp_path_factory.mktemp("bad")))
        a, b = await start("a"), await start("b")
        await a.invite(b)
        agent, contact = a.agent, a.home.contact()
        port = int(agent.advertiser.addresses[0].rpartition(":")[2])
        tls = b.agent.identity.client_tls(agent.identity.certificate)
        token = {"Authorization": f"Bearer {contact.token}"}
        for_peers = routes_of(agent.peer_routes) + routes_of(agent.public_routes)
        return Listener(contact.port, routes_of(agent.control_routes), token), Listener(
            port, for_peers, VersionCheck(agent.machine.versions, "b", "a").headers, tls
        )

    def routes_of(table):
        return [binding.route for binding in table.by_path.values()]

    def run(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result()

    stack, loop = AsyncExitStack(), asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield run(open_listeners())
    finally:
        try:
            run(stack.aclose())
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()


@pytest.fixture(autouse=True)
def agents_survive(listeners):
    yield
    nodes = json.loads(listeners[0].post(control.STATUS, b"{}"))["nodes"]
    assert [(node["name"], node["online"]) for node in nodes] == [("a", True), ("b", True)]
    assert listeners[1].post(peer.PING, b"{}") == b"null\n"


def bodies(route):
    fields = st.sampled_from([*route.request_type.model_fields, "unknown"])
    whole = (st.dictionaries(fields, VALUES) | VALUES).map(lambda v: json.dumps(v).encode())
    corrupted = st.tuples(
        whole, st.integers(0, 40), st.sampled_from([b"", b"\xff\xfe", b"\\ud800"])
    )
    nested = st.tuples(fields, st.sampled_from(["[", '{"a":']), st.integers(200, 3000))
    return st.one_of(
        whole,
        corrupted.map(lambda s: s[0][: s[1]] + (s[2] and s[2] + s[0][s[1] :])),
        nested.map(lambda n: f'{{"{n[0]}":{n[1] * n[2]}'.encode()),
        st.binary(min_size=1),
    )


def is_valid(route, body):
    try:
        route.request_type.model_validate_json(body or b"{}")
    except ValidationError:
        return False
    return True


@settings(max_examples=150)
@given(data=st.data())
def test_a_malformed_message_is_refused(listeners, data):
    listener = data.draw(st.sampled_from(listeners))
    route = data.draw(st.sampled_from(listener.routes))
    body = data.draw(bodies(route))
    assume(not is_valid(route, body))  # or the agent would rightly act on it
    assert listener.refusal(route, body).code == "input"


@settings(max_examples=15)
@given(word=st.text(min_size=2, max_size=30), hexadecimal=st.binary(min_size=1, max_size=40))
def test_a_well_formed_message_about_an_unknown_thing_is_refused(listeners, word, hexadecimal):
    entry = {"certificate": word, "name": word}
    for listener, route, message in (
        (0, control.UNPAIR, {"node": word}),
        (0, control.CONFIGURE, {"node": word, "settings": {}}),
        (0, control.COUNT_TOKENS, {"deployment": word, "request": {"prompt": word}}),
        (1, control.COMPARE, {"deployment": word}),
        (1, peer.MERGE_ROSTER, {"entries": [entry]}),
        (1, peer.HANDSHAKE, {"entry": entry, "message": hexadecimal.hex()}),
    ):
        listeners[listener].refusal(route, json.dumps(message).encode())


def test_a_huge_message_is_refused(listeners):
    for listener, route in zip(listeners, (control.STOP, peer.GENERATE), strict=True):
        assert "larger than" in listener.refusal(route, b" " * (MAX_MESSAGE_BYTES + 1)).cause
    assert "larger than" in listeners[1].refusal(peer.HANDSHAKE, b" " * 20_000).cause
    listeners[0].refusal(control.UNPAIR, json.dumps({"node": "x" * 1_000_000}).encode())


def test_a_paired_mac_that_gives_nonsense_for_addresses_is_found_again(listeners):
    key = json.loads(listeners[0].post(control.STATUS, b"{}"))["nodes"][1]["id"]
    update = {"id": key, "addresses": ["", "[", "127.0.0.1:99999", "127..1:1", "\0"]}
    assert listeners[1].post(peer.UPDATE_ADDRESSES, json.dumps(update).encode()) == b"null\n"
    with listeners[0].connect() as connection:
        connection.request("POST", activity.ACTIVITY.path, b"{}", listeners[0].headers)
        assert any(b"b came back" in line for line in connection.getresponse())


@settings(max_examples=30)
@given(side=st.integers(0, 1), length=st.integers(0, 200), noise=st.binary(max_size=20))
def test_a_request_that_is_cut_off_harms_nothing(listeners, side, length, noise):
    listener, route = listeners[side], (control.WATCH, peer.REPORTS)[side]
    headers = "".join(f"{key}: {value}\r\n" for key, value in listener.headers.items())
    request = f"POST {route.path} HTTP/1.1\r\nHost: a\r\n{headers}Content-Length: 2\r\n\r\n{{}}"
    with listener.connect() as connection:
        connection.sock.sendall(request.encode()[:length] + noise)
