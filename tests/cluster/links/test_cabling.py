"""Three hosts in a chain, a-b-c, with no closing cable. `make cabling` tries more layouts."""

from contextlib import ExitStack

import pytest

from tests.support import chains
from tests.support.chains import FAST_MEGABITS, MESSAGE, REPLY_TOKENS, SLOW_MEGABITS
from tests.support.checkpoints import TINY_LLAMA
from tests.support.network import network
from tests.support.reference import greedy_tokens
from tests.support.wiretap import found, tapped_lan, token_runs
from thunderloom.planner.network.topology import recognise_topology

pytestmark = pytest.mark.skipif(**chains.NO_NAMESPACES)

PLAN = "a:0-1,b:2-3,c:4-5"
TOKEN_BYTES = TINY_LLAMA["hidden_size"] * 4


def test_tensors_take_the_cables_whichever_was_made_first_and_tokens_the_lan(tmp_path, tiny_model):
    with network(tmp_path) as net, ExitStack() as stack:
        a, b, c = map(net.host, "abc")
        net.cable(a, b, "10.1.0", FAST_MEGABITS)
        lan = stack.enter_context(tapped_lan(net, [a, b, c], "10.2.0", SLOW_MEGABITS))
        net.cable(b, c, "10.3.0", FAST_MEGABITS)
        net.start_agents(a, b, c)
        chains.pair(a, b, "10.2.0.2")
        chains.pair(a, c, "10.2.0.3")
        views = [chains.wait_until(host, lambda s: len(s.paths) == 10) for host in (a, b, c)]
        interfaces = [(a, "to-b"), (b, "to-c")]
        result, sent = chains.ask_and_count(a, tiny_model, PLAN, interfaces, lan.take)

    assert result.token_ids == greedy_tokens(tiny_model, MESSAGE, REPLY_TOKENS)
    hidden_bytes = result.prompt_tokens * TOKEN_BYTES
    assert min(sent["a", "to-b"], sent["b", "to-c"]) > hidden_bytes
    assert (
        result.prompt_tokens * 4 < lan.worker_bytes < hidden_bytes / 4
    )  # the token ids, from the leader
    chosen = {"ab": "to-b", "ba": "to-a", "bc": "to-c", "cb": "to-b", "ac": "tap2", "ca": "tap2"}
    for view in views:
        assert {link.source + link.target: link.interface for link in view.links} == chosen
        assert recognise_topology(view).shape == "daisy chain"


def test_the_middle_host_relays_ciphertext_when_there_is_no_other_network(tmp_path, tiny_model):
    with network(tmp_path) as net, ExitStack() as stack:
        a, b, c = map(net.host, "abc")
        tap = stack.enter_context(tapped_lan(net, [a, b], "10.1.0", FAST_MEGABITS))
        net.cable(b, c, "10.3.0", SLOW_MEGABITS)
        net.start_agents(a, b, c)
        chains.pair(a, b, "10.1.0.2")
        chains.pair(b, c, "10.3.0.2")
        status = chains.wait_until(a, lambda status: len(status.links) == 6)
        result, _ = chains.ask_and_count(a, tiny_model, PLAN, [])

    assert result.token_ids == greedy_tokens(tiny_model, MESSAGE, REPLY_TOKENS)
    assert not found(token_runs(tiny_model, MESSAGE), tap.payloads)
    assert status.node("c").address == "10.3.0.2:52730"
    assert recognise_topology(status).shape == "daisy chain"
    for link in status.link("a", "c"), status.link("c", "a"):
        assert (link.via, link.encrypted) == (("b",), True)
        assert link.capacity_bytes_per_s * 8e-6 < 2 * SLOW_MEGABITS  # through both legs
