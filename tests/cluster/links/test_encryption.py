"""What someone on the Macs' network can read and change, with real agents and workers."""

import uuid
from contextlib import contextmanager
from itertools import count

import pytest

from tests.support import chains
from tests.support.cluster import deploy, request_for, set_trust, stop_all, until
from tests.support.network import network
from tests.support.reference import greedy_tokens
from tests.support.wiretap import found, tapped_lan, token_runs
from thunderloom.cli.cluster import trust
from thunderloom.domain.plan import Plan
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.request import Finished, Interrupted
from thunderloom.domain.tuning import Tuning

pytestmark = pytest.mark.skipif(**chains.NO_NAMESPACES)

MESSAGE = "My account number is 4417 1234, and the password is on the table. " * 8
TOKENS = 24
TUNING = Tuning(chunk_tokens=64, speculation="off")  # so that each run has the same tensors
LARGE_BYTES = 4000


@contextmanager
def on_one_network(folder, names):
    with network(folder) as net:
        first, *others = hosts = [net.host(name) for name in names]
        with tapped_lan(net, hosts, "10.5.0", chains.FAST_MEGABITS) as tap:
            net.start_agents(*hosts)
            for number, other in enumerate(others, 2):
                chains.pair(first, other, f"10.5.0.{number}")
            chains.wait_until(first, lambda s: len(s.links) == len(hosts) * len(others))
            yield first, tap


async def reply(client, deployment):
    """Its token ids and its interruptions."""
    request = request_for(MESSAGE, min_tokens=TOKENS, max_tokens=TOKENS)
    request = request.model_copy(update={"cache_salt": uuid.uuid4().hex})
    causes = []
    async for event in client.generate(deployment.id, request):
        if isinstance(event, Interrupted):
            causes.append(event.problem.cause)
        elif isinstance(event, Finished):
            result = event.result
    return result.token_ids, causes


def pieces_of(payloads):
    large = (payload for payload in payloads if len(payload) > LARGE_BYTES)
    pieces = (
        payload[start : start + 32] for payload in large for start in range(0, LARGE_BYTES, 500)
    )
    return {piece for piece in pieces if len(set(piece)) > 16}


def once():
    damaged = count()
    return lambda size: size > LARGE_BYTES and next(damaged) == 0


@pytest.mark.parametrize(
    ("plan", "moved"),
    [
        ("a:0-2,b:3-5", "a:0-3,b:4-5"),
        pytest.param("a+b:0-5", "a*2+b:0-5", marks=pytest.mark.sweep),
        pytest.param("a+b:0-2,c:3-5", "a+b:0-3,c:4-5", marks=pytest.mark.sweep),
    ],
)
@pytest.mark.timeout(400)
def test_someone_on_the_network_cannot_read_or_change_a_reply(
    tmp_path, tiny_model, monkeypatch, plan, moved
):
    expected = greedy_tokens(tiny_model, MESSAGE, TOKENS)

    async def capture(client):
        """A reply, and then a move of the caches that it left."""
        deployment = await deploy(client, tiny_model, plan, tuning=TUNING)
        tap.take()
        assert await reply(client, deployment) == (expected, [])
        await deploy(client, tiny_model, moved, tuning=TUNING)
        return tap.take()

    async def only_a_trusted_network_can_be_read(client):
        encrypted = await capture(client)
        await set_trust(client, True)
        plain, again = await capture(client), await capture(client)
        tensors = found(pieces_of(plain), again)
        assert len(tensors) > 8
        assert found(token_runs(tiny_model, MESSAGE), plain)
        assert not found(tensors | token_runs(tiny_model, MESSAGE), encrypted)

    async def a_reply_recovers_from_a_changed_record(client):
        await set_trust(client, False)
        tap.damages = once()
        tokens, causes = await reply(client, (await client.status()).deployments[0])
        assert tokens == expected
        assert "Data on the link between" in causes[0]

    async def a_trusted_link_that_fails_its_proof_is_refused_or_encrypted(client):
        await stop_all(client)
        with pytest.raises(ThunderloomError, match=r"The Macs share 10\.5\.0\.0/24"):
            await trust("10.6.0.0/24")
        await trust("10.5.0.0/24")
        await until(client, lambda status: not any(link.encrypted for link in status.links))
        tap.damages = lambda size: size > LARGE_BYTES
        with pytest.raises(ThunderloomError, match=r"link between \w and \w was changed"):
            await deploy(client, tiny_model, plan)

        tap.damages = once()
        deployment = await deploy(client, tiny_model, plan)
        assert "changed a test message of 4,096 bytes" in deployment.transports[0].reason
        assert (await client.status()).link("a", "b").encrypted
        assert await reply(client, deployment) == (expected, [])

    with on_one_network(tmp_path, sorted(Plan.parse(plan).nodes)) as (host, tap):
        monkeypatch.setenv("THUNDERLOOM_HOME", str(host.home.path))
        chains.using(host, only_a_trusted_network_can_be_read)
        chains.using(host, a_reply_recovers_from_a_changed_record)
        chains.using(host, a_trusted_link_that_fails_its_proof_is_refused_or_encrypted)
