"""Searches for the best plans, overall and for each strategy, off the UI thread."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from PySide6.QtCore import QObject, Signal

from thunderloom.domain.plan import Plan
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.domain.speed import Goal
from thunderloom.planner.search import AssessedPlan, Strategy
from thunderloom_app.state.background import BackgroundJob, BackgroundRunner, Problems
from thunderloom_app.state.placement.constraints import PlanConstraints

SearchResult = tuple[AssessedPlan, ...] | Problem  # the plans, best first, or why there is none


class _SearchUpdate(NamedTuple):
    strategy: Strategy | None  # None allows any
    result: SearchResult
    spread: Plan | None


class PlanSearch(QObject):
    changed = Signal()

    def __init__(self, background: BackgroundRunner) -> None:
        super().__init__()
        # Old results stay visible until their replacements are ready.
        self.results: dict[Strategy | None, SearchResult] = {}
        self.pending: set[Strategy | None] = set()
        self.spread: Plan | None = None  # a pipeline over all the Macs, if there are several
        self._background = background
        self.query: tuple[PlanConstraints, Goal] | None = None
        self._job = BackgroundJob()

    @property
    def ranked(self) -> tuple[AssessedPlan, ...]:
        result = self.results.get(None, ())
        return () if isinstance(result, Problem) else result

    @property
    def initial_plan(self) -> Plan | None:
        """The plan to show before the user has made any edit."""
        if self.spread and self.query and self.query[0].status.is_local:
            return self.spread  # local nodes exist to demonstrate a split
        return next((option.plan for option in self.ranked), None)

    def problem_for(self, strategy: Strategy | None) -> Problem | None:
        result = self.results.get(strategy)
        return result if isinstance(result, Problem) else None

    def update(self, constraints: PlanConstraints, goal: Goal) -> None:
        """Start a search, unless the last one was for nearly the same constraints."""
        last = self.query
        if not (last and last[1] == goal and last[0].is_close_to(constraints)):
            self._start(constraints, goal, first=None)

    def update_exactly(
        self, constraints: PlanConstraints, goal: Goal, strategy: Strategy | None
    ) -> None:
        """Like `update`, but allows no drift in free memory: the result is about to be used."""
        if self.query != (constraints, goal):
            self._start(constraints, goal, strategy)

    def clear(self) -> None:
        self._job.cancel()
        self.query, self.spread, self.results, self.pending = None, None, {}, set()

    def _start(self, constraints: PlanConstraints, goal: Goal, first: Strategy | None) -> None:
        order = list(dict.fromkeys([first, None, *Strategy]))
        self._job.cancel()
        self.query, self.pending = (constraints, goal), set(order)
        results = partial(_results, constraints, goal, order)
        self._job = self._background.stream(results, self._on_update, self._on_end)

    def _on_update(self, update: _SearchUpdate) -> None:
        self.results[update.strategy], self.spread = update.result, update.spread
        self.pending.discard(update.strategy)
        self.changed.emit()

    def _on_end(self, problems: Problems) -> None:
        if problems:
            self.results |= dict.fromkeys(self.pending, problems[0])
            self.pending = set()
            self.changed.emit()


async def _results(
    constraints: PlanConstraints, goal: Goal, order: list[Strategy | None]
) -> AsyncGenerator[_SearchUpdate, None]:
    """Run one search at a time, so that a newer query waits for at most one."""
    spread = None
    if constraints.status.is_local or constraints.nodes[1:]:
        with suppress(ThunderloomError):  # the search reports the same problem
            spread = await asyncio.to_thread(constraints.spread)
    for strategy in order:
        try:
            result: SearchResult = await asyncio.to_thread(constraints.best, goal, strategy)
        except ThunderloomError as error:
            result = error.problems[0]
        yield _SearchUpdate(strategy, result, spread)
