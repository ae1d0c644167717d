"""Notices that a deployed model's folder has changed, or that a newer revision is stored."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass

from thunderloom.deploy.context import ClusterContext
from thunderloom.domain.deployment import PlanOffer
from thunderloom.domain.manifest import is_on_hub
from thunderloom.domain.model import ModelSource
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.planner.recovery import replan
from thunderloom.protocol.peer import ResolvedSpec

_CHECK_INTERVAL_S = 3.0

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class NewRevision:
    resolved: ResolvedSpec
    is_automatic: bool  # a changed folder is followed; a download is offered

    @property
    def offer(self) -> PlanOffer:
        reason = f"A new revision of {self.resolved.name} is ready to load."
        return PlanOffer(plan=self.resolved.plan, reason=reason)


class RevisionWatcher:
    def __init__(self, context: ClusterContext, on_unusable: Callable[[Problem], None]) -> None:
        self.found: NewRevision | None = None
        self._context = context
        self._on_unusable = on_unusable

    async def watch(self, running: Callable[[], ResolvedSpec | None]) -> None:
        """Keep `found` current, until cancelled.

        A revision counts once two checks in a row have seen it, since saving a model takes time.
        """
        previous = examined = frozenset[ModelSource]()
        self.found = None
        while True:
            await asyncio.sleep(_CHECK_INTERVAL_S)
            if (resolved := running()) is None:
                continue
            try:
                seen = await self._context.replacements(resolved.spec, resolved.started_by)
                if seen != previous:
                    previous, examined, self.found = seen, frozenset(), None
                    self._context.changes.notify()
                elif seen != examined:
                    examined, self.found = seen, await self._examine(resolved, seen)
                    self._context.changes.notify()
            except Exception:
                _log.exception("A deployment's files could not be checked")

    async def look_now(self, resolved: ResolvedSpec) -> NewRevision | None:
        seen = await self._context.replacements(resolved.spec, resolved.started_by)
        return await self._examine(resolved, seen) if seen else None

    async def _examine(
        self, resolved: ResolvedSpec, seen: frozenset[ModelSource]
    ) -> NewRevision | None:
        try:
            spec = await self._context.describe(resolved)
            plan = await asyncio.to_thread(
                replan, spec, [resolved.plan], resolved.workload, self._context.status()
            )
        except ThunderloomError as error:
            self._on_unusable(error.problems[0])
            return None
        if seen.isdisjoint(spec.sources):
            return None
        changed = resolved.model_copy(update={"spec": spec, "plan": plan})
        return NewRevision(changed, is_automatic=not all(map(is_on_hub, seen)))
