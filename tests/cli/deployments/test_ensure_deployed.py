"""A command keeps as much of a running deployment as its flags allow."""

import pytest

from tests.support.specs import make_node, make_spec
from thunderloom.cli.commands.flag_parsing import deploy_request
from thunderloom.cli.commands.tuning_flags import read_tuning
from thunderloom.cli.deployments.ensure_deployed import ensure_deployed
from thunderloom.domain.deployment import Deployment, Workload
from thunderloom.domain.model import ModelSource
from thunderloom.domain.plan import Plan
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.domain.tuning import Tuning

RUNNING = Deployment(
    id="d",
    epoch=1,
    model="org/model",
    plan="a:0-1,b:2-5",
    workload=Workload(context_tokens=512, concurrency=4, tuning=Tuning(depth=3)),
    coordinator="b",
    state="ready",
    workers=(),
    improvements="use",
    problems=[Problem(code="worker", cause="The last change was undone.", fix="")],
)


class Agent:
    """A fake client. Like the planner, it refuses the running plan for the interleaved schedule."""

    def __init__(self):
        self.accepted = []

    async def status(self):
        return Status(nodes=[make_node("a", 32), make_node("b", 64)], deployments=[RUNNING])

    async def describe(self, model):
        return make_spec(layers=6, source=ModelSource(ref=model))

    async def deploy(self, request):
        if request.plan and request.tuning.schedule == "interleaved":
            raise ThunderloomError.of("plan", "One lap.", "Use two.")
        self.accepted.append(request)
        return RUNNING

    async def wait_ready(self, *_):
        if not self.accepted:
            raise ThunderloomError(*RUNNING.problems)
        return RUNNING


async def deployed_for(plan="auto", concurrency=None, goal=None, **flags):
    agent, tuning = Agent(), read_tuning(**flags)
    request = deploy_request(RUNNING.model, plan, None, concurrency, "auto", False, tuning, goal)
    await ensure_deployed(agent, request)
    return agent.accepted


async def test_flags_that_agree_deploy_nothing():
    assert await deployed_for() == await deployed_for(depth="3", kv_bits="off") == []


async def test_a_changed_flag_keeps_everything_else():
    (request,) = await deployed_for(kv_bits="8")
    assert (request.plan, request.context_tokens, request.concurrency) == (RUNNING.plan, 512, 4)
    assert (request.tuning, request.improvements) == (Tuning(depth=3, kv_bits=8), "use")
    (request,) = await deployed_for(concurrency=1, depth="auto")
    assert (request.concurrency, request.tuning) == (1, Tuning())


async def test_only_a_plan_that_was_not_asked_for_is_replaced():
    (request,) = await deployed_for(schedule="interleaved")
    assert (request.plan, request.context_tokens) == (None, 512)
    with pytest.raises(ThunderloomError, match="One lap"):
        await deployed_for("a:0-2,b:3-5", schedule="interleaved")


async def test_a_goal_deploys_again_only_if_it_changes_something(monkeypatch):
    (request,) = await deployed_for(goal="reply")
    assert (request.plan, request.goal) == (None, "reply")
    alone = RUNNING.model_copy(update={"plan": Plan.parse("b:0-5")})
    with monkeypatch.context() as patched:
        patched.setitem(globals(), "RUNNING", alone)
        assert await deployed_for(goal="reply") == []
    (request,) = await deployed_for(goal="throughput")
    assert (request.plan, request.goal, request.context_tokens) == (None, "throughput", 512)
    (request,) = await deployed_for(goal="context")
    assert (request.context_tokens, request.concurrency) == (None, 4)
    with pytest.raises(ThunderloomError, match="Leave out one"):
        await deployed_for("a:0-5", goal="reply")
