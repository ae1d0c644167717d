"""Summarises the tokens in view that ran under one plan, for the headline, figures and legends."""

from dataclasses import dataclass

import numpy as np

from thunderloom.domain.figures import bottleneck, decode_rate, time_elsewhere
from thunderloom.domain.metrics import TokenTime
from thunderloom.domain.plan import Plan, Replica
from thunderloom_app.state.metrics.series import Series
from thunderloom_app.state.metrics.timeline import SampleTimeline


@dataclass(frozen=True)
class PlanInView:
    plan: Plan  # that of the latest step in view
    steps: Series  # those that it ran
    tokens: Series  # of those, the plain decode steps
    time: TokenTime | None  # of those tokens
    has_others: bool  # whether steps of other plans are in view too

    @classmethod
    def of(cls, timeline: SampleTimeline, series: Series) -> "PlanInView":
        if not len(series):
            return cls(timeline.plan, series, series, None, False)
        plan = timeline.plan_of(series.axes.replicas[int(series.replica[-1])])
        steps = series.of_replicas(list(map(str, plan.replicas)))
        tokens = steps.steady_tokens
        time = tokens.token_time() if len(tokens) and tokens.latency_ms.any() else None
        return cls(plan, steps, tokens, time, len(steps) < len(series))

    def headline(self, has_draft_model: bool) -> str:
        if self.time is None or not self.time.nodes:
            return "No tokens in view yet."
        by_replica = {
            replica: rows
            for replica in self.plan.replicas
            if len(rows := self.tokens.of_replicas([str(replica)]))
        }
        if len(self.plan.replicas) > 1:
            return self._copies_headline(by_replica)
        requests = len(np.unique(self.tokens.current_requests.request))
        return bottleneck(
            self.time, self.plan.replicas[0], time_elsewhere(requests, has_draft_model)
        )

    def _copies_headline(self, by_replica: dict[Replica, Series]) -> str:
        total = self.tokens.yielded.sum()
        parts = (
            f"{' + '.join(replica.nodes)} {rows.yielded.sum() / total:.0%} at "
            f"{decode_rate(rows.token_latencies_ms.tolist()):,.1f} tok/s"
            for replica, rows in by_replica.items()
        )
        return f"Tokens by copy: {', '.join(parts)}."
