"""Saving the deployments that this Mac coordinates, and restoring them after a restart."""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal

from thunderloom.deploy.context import ClusterContext
from thunderloom.deploy.runtime import DeploymentRuntime
from thunderloom.domain.base import Frozen
from thunderloom.domain.deployment import DeploymentSpec, PlanOffer
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.planner import recovery
from thunderloom.protocol.home import Home
from thunderloom.protocol.peer import ResolvedSpec
from thunderloom.protocol.stored import read_stored, write_stored

_PEER_REPORTS_S = 5.0  # for the other Macs to report their deployments

_log = logging.getLogger(__name__)


class _Stored(Frozen):
    version: Literal[1] = 1
    deployments: tuple[DeploymentSpec, ...] = ()


class SupersededError(Exception):
    """Another Mac deployed the same model while this one was away."""


class SavedDeployments:
    """The specs in deployments.json."""

    def __init__(self, home: Home) -> None:
        self._path = home.path / "deployments.json"
        self._stored = read_stored(self._path, _Stored) or _Stored()
        self.loaded = self._stored.deployments

    def save(self, specs: Iterable[DeploymentSpec]) -> None:
        stored = _Stored(deployments=tuple(specs))
        try:
            if stored != self._stored:
                write_stored(self._path, stored)
                self._stored = stored
        except OSError:  # a full disk must not stop the model from serving
            _log.exception("The deployments could not be saved")


async def await_planned_nodes(
    runtime: DeploymentRuntime, deployment_spec: DeploymentSpec, context: ClusterContext
) -> ResolvedSpec:
    """Wait until every Mac in the stored plan is back.

    Macs restart at different speeds, so a plan without the missing ones is offered to the user, and
    never applied automatically.
    """
    status, changes = context.status, context.changes
    _enter_waiting(
        runtime,
        _missing_nodes_problem(deployment_spec, status()) or _restarting_problem(deployment_spec),
    )
    await changes.until(lambda: all(node.online for node in status().nodes), _PEER_REPORTS_S)
    spec: ModelSpec | None = None
    while True:
        seen = status()
        rivals = (item for item in seen.deployments if item.model == deployment_spec.model)
        if any(item.coordinator != seen.this_mac.name and item.is_live for item in rivals):
            raise SupersededError
        problem = _missing_nodes_problem(deployment_spec, seen)
        try:
            spec = spec or await context.describe(deployment_spec)
        except ThunderloomError as error:
            problem = problem or error.problems[0]
        if spec and not problem:
            return ResolvedSpec(**deployment_spec.spec_fields, spec=spec)
        _enter_waiting(runtime, problem or _restarting_problem(deployment_spec))
        if spec:
            runtime.set_offer(
                await asyncio.to_thread(_offer_without_missing_nodes, deployment_spec, spec, seen)
            )
        await context.await_cluster_change(seen)


def _enter_waiting(runtime: DeploymentRuntime, problem: Problem) -> None:
    if runtime.problems != (problem,):
        runtime.enter("waiting", (problem,))


def _missing_nodes_problem(deployment_spec: DeploymentSpec, status: Status) -> Problem | None:
    names = recovery.absent_nodes(deployment_spec.plan, status)
    return recovery.waiting_for_nodes(deployment_spec.name, names) if names else None


def _restarting_problem(deployment_spec: DeploymentSpec) -> Problem:
    cause = f"{deployment_spec.name} is coming back after a restart."
    return Problem(code="busy", cause=cause, fix="Try again in a moment.")


def _offer_without_missing_nodes(
    deployment_spec: DeploymentSpec, spec: ModelSpec, status: Status
) -> PlanOffer | None:
    with suppress(ThunderloomError):
        plan = recovery.replan(spec, [deployment_spec.plan], deployment_spec.workload, status)
        names = ", ".join(recovery.absent_nodes(deployment_spec.plan, status))
        return PlanOffer(plan=plan, reason=f"{deployment_spec.name} also fits without {names}.")
    return None
