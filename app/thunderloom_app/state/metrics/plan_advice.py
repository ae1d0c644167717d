"""Suggests a faster plan than the running one, if the planner finds any."""

from dataclasses import dataclass

from PySide6.QtCore import QObject, Signal

from thunderloom.domain.deployment import Deployment
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.plan import Plan
from thunderloom.domain.speed import Goal
from thunderloom.domain.status import Status
from thunderloom.planner.prediction import Predictor
from thunderloom.planner.search import Strategy, best_plans
from thunderloom.protocol.client import Client
from thunderloom_app.state.agent import AgentState
from thunderloom_app.state.background import BackgroundJob, BackgroundRunner, ignore
from thunderloom_app.state.deployments import DeploymentList
from thunderloom_app.state.formatting import counted, plan_summary
from thunderloom_app.state.metrics.profiles import ProfileRunner

_MIN_GAIN = 0.1  # a smaller gain is within the prediction's error


@dataclass(frozen=True)
class PlanAdvice:
    action: str
    detail: str
    plan: Plan | None = None  # None if the Macs must be profiled first
    gain: float = 0.0


def advise(spec: ModelSpec, status: Status, running: Deployment) -> PlanAdvice | None:
    """A plan with several replicas is judged by throughput, any other by decode speed."""
    predictor = Predictor(spec, status, running.workload)
    if sum(node.online for node in status.nodes) < 2:
        return None
    if not all(map(predictor.knows_speed, running.plan.nodes)):
        return PlanAdvice("Measure Macs", "Time this model on each Mac, to look for a faster plan.")
    goal: Goal = "throughput" if running.plan.replicas[1:] else "reply"
    now = predictor.predict(running.plan)
    best = best_plans(spec, status, running.workload, goal, replacing=running.id)[0]
    if now is None or not best.fits:
        return None
    before = now.decode_tokens_per_second if goal == "reply" else now.throughput_tokens_per_second
    after = best.tokens_per_second(goal)
    if after < before * (1 + _MIN_GAIN):
        return None
    detail = (
        f"An estimated {after:,.1f} tokens/s instead of {before:,.1f}: {plan_summary(best.plan)}. "
        "Replies continue during the change."
    )
    return PlanAdvice(_action_title(running.plan, best.plan), detail, best.plan, after / before - 1)


def _action_title(old: Plan, new: Plan) -> str:
    if len(new.nodes) == 1:
        return f"Use Only {new.nodes[0]}"
    if Strategy.of(new) is not Strategy.of(old):
        return f"Switch to {Strategy.of(new).title()}"
    before, after = (
        {layer: set(stage.nodes) for stage in plan.stages for layer in stage.layers}
        for plan in (old, new)
    )
    moved = sum(before[layer] != nodes for layer, nodes in after.items())
    return f"Move {counted(moved, 'Layer')}" if moved else "Rebalance"


class PlanAdviser(QObject):
    """Searches again whenever the active deployment is idle and has new measurements."""

    changed = Signal()

    def __init__(
        self,
        agent: AgentState,
        deployments: DeploymentList,
        profiles: ProfileRunner,
        background: BackgroundRunner,
    ) -> None:
        super().__init__()
        self.advice: PlanAdvice | None = None
        self._agent = agent
        self._deployments = deployments
        self._profiles = profiles
        self._background = background
        self._deployment: Deployment | None = None
        self._inputs: object = None
        self._job = BackgroundJob()
        agent.changed.connect(self._refresh)
        deployments.changed.connect(self._refresh)
        profiles.changed.connect(self.changed)

    @property
    def is_measuring(self) -> bool:
        return self._profiles.is_running

    def accept(self) -> None:
        running, advice = self._deployment, self.advice
        if running and advice and advice.plan:
            self._deployments.deploy((self._deployments.active or running).request(advice.plan))
        elif running and advice:
            self._profiles.profile(running.model)

    def _refresh(self) -> None:
        running, status = self._deployments.active, self._agent.status
        if running is None or running.state != "ready" or not running.tallies:
            self._job.cancel()
            self._inputs = None
            self._set_advice(None, None)
            return
        if self._deployment and (self._deployment.id, self._deployment.epoch) != (
            running.id,
            running.epoch,
        ):
            self._set_advice(None, None)
        nodes = [(node.name, node.online, node.role, node.speeds) for node in status.nodes]
        inputs = running.id, running.epoch, [stats.pace for stats in running.tallies], nodes
        if inputs != self._inputs and not any(stats.running for stats in running.tallies):
            self._inputs = inputs
            self._job.cancel()
            self._job = self._agent.call(
                lambda client: _describe(client, running),
                lambda spec: self._search(spec, status, running),
                ignore,
            )

    def _search(self, spec: ModelSpec, status: Status, running: Deployment) -> None:
        self._job = self._background.compute(
            lambda: advise(spec, status, running),
            lambda advice: self._set_advice(running, advice),
            lambda _: self._set_advice(running, None),
        )

    def _set_advice(self, deployment: Deployment | None, advice: PlanAdvice | None) -> None:
        self._deployment = deployment
        if advice != self.advice:
            self.advice = advice
            self.changed.emit()


async def _describe(client: Client, running: Deployment) -> ModelSpec:
    spec, draft_model = await client.describe(running.model), running.workload.tuning.draft_model
    return spec.drafted_by(await client.describe(draft_model) if draft_model else None)
