"""The deployments that this Mac coordinates, kept on disk to come back after a restart."""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal

from thunderloom.cluster.run import Run
from thunderloom.cluster.setting import Setting
from thunderloom.domain.base import Frozen
from thunderloom.domain.deployment import Intent, Offer
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.planner import recovery
from thunderloom.protocol.home import Home
from thunderloom.protocol.peer import Order
from thunderloom.protocol.stored import read_stored, write_stored

_MEETING_S = 5.0  # for the other Macs to say what they run

_log = logging.getLogger(__name__)


class _Stored(Frozen):
    version: Literal[1] = 1
    deployments: tuple[Intent, ...] = ()


class SupersededError(Exception):
    """Another Mac has deployed the model in the meantime."""


class Intents:
    def __init__(self, home: Home) -> None:
        self._path = home.path / "deployments.json"
        self._stored = read_stored(self._path, _Stored) or _Stored()
        self.found = self._stored.deployments

    def keep(self, intents: Iterable[Intent]) -> None:
        stored = _Stored(deployments=tuple(intents))
        try:
            if stored != self._stored:
                write_stored(self._path, stored)
                self._stored = stored
        except OSError:  # a full disk is no reason to stop answering
            _log.exception("The deployments could not be saved")


async def await_macs(run: Run, intent: Intent, around: Setting) -> Order:
    """Macs restart at their own pace, so a plan without the slow ones is only offered."""
    status, changes = around.status, around.changes
    _hold(run, _who_is_awaited(intent, status()) or _starting(intent))
    await changes.until(lambda: all(node.online for node in status().nodes), _MEETING_S)
    spec: ModelSpec | None = None
    while True:
        seen = status()
        rivals = (item for item in seen.deployments if item.model == intent.model)
        if any(item.coordinator != seen.this_mac.name and item.is_live for item in rivals):
            raise SupersededError
        problem = _who_is_awaited(intent, seen)
        try:
            spec = spec or await around.describe(intent)
        except ThunderloomError as error:
            problem = problem or error.problems[0]
        if spec and not problem:
            return Order(**intent.terms, spec=spec)
        _hold(run, problem or _starting(intent))
        if spec:
            run.propose(await asyncio.to_thread(_without_them, intent, spec, seen))
        await around.await_other_macs(seen)


def _hold(run: Run, problem: Problem) -> None:
    if run.problems != (problem,):
        run.enter("waiting", (problem,))


def _who_is_awaited(intent: Intent, status: Status) -> Problem | None:
    names = recovery.absent(intent.plan, status)
    return recovery.awaited(intent.name, names) if names else None


def _starting(intent: Intent) -> Problem:
    cause = f"{intent.name} is coming back after a restart."
    return Problem(code="busy", cause=cause, fix="Try again in a moment.")


def _without_them(intent: Intent, spec: ModelSpec, status: Status) -> Offer | None:
    with suppress(ThunderloomError):
        plan = recovery.replan(spec, [intent.plan], intent.workload, status)
        names = ", ".join(recovery.absent(intent.plan, status))
        return Offer(plan=plan, reason=f"{intent.name} also fits without {names}.")
    return None
