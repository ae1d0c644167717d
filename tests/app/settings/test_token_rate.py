"""The speed in the menu bar."""

from thunderloom.domain.deployment import Deployment, Workload
from thunderloom.domain.metrics import EngineStats
from thunderloom.domain.node import Node
from thunderloom.domain.status import Status
from thunderloom_app.state.settings.this_mac_summary import TokenRateMeter


def status(tokens, running=1, plan="here:0-5"):
    stats = EngineStats(leader="here", generated_tokens=tokens, running=running)
    terms = {"id": "a", "epoch": 1, "model": "m", "coordinator": "here", "workload": Workload()}
    deployment = Deployment(**terms, plan=plan, state="ready", workers=(), tallies=[stats])
    here = Node(id="here", name="here", online=True, this_mac=True)
    return Status(nodes=[here], deployments=[deployment])


def speed(*readings, **options):
    meter = TokenRateMeter()
    for now_s, tokens in readings:
        meter.observe(status(tokens or 0, running=int(tokens is not None), **options), now_s)
    return meter.tokens_per_s


def test_the_speed_leaves_out_prefill_and_repeated_reports():
    assert speed((0, 100), (30, 105), (31, 125), (31.9, 125), (32, 145)) == 20


def test_the_speed_is_unknown_until_it_has_been_measured():
    steady = (0, 0), (1, 10), (2, 20)
    assert speed(*steady) == 10
    assert speed(*steady[:2]) is None
    assert speed(*steady, (3, None), (60, 25)) is None  # another reply
    assert speed(*steady, (3, 2)) is None  # other workers
    assert speed(*steady, plan="there:0-5") is None
