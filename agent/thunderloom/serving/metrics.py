"""A deployment's latest timing samples, streamed to any number of watchers."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator
from itertools import accumulate, islice

from thunderloom.domain.metrics import MAX_SAMPLES, StepSample
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.node.changes import ChangeNotifier

BATCH_SAMPLES = 64  # parsing more at once would stall the window
_BATCH_S = 0.1
_HANDOVER_BYTES = 4 << 20


class SampleFeed:
    """A ring buffer. A watcher that falls behind misses samples, and never blocks the workers."""

    def __init__(self) -> None:
        # Stored as JSON, which takes far less memory and no garbage collection time.
        self._buffer: deque[str] = deque(maxlen=MAX_SAMPLES)
        self._count = 0
        self._closed_by: Problem | None = None
        self._changes = ChangeNotifier()

    def add(self, *samples: StepSample) -> None:
        self._buffer.extend(sample.model_dump_json() for sample in samples)
        self._count += len(samples)
        self._changes.notify()

    def close(self, problem: Problem) -> None:
        self._closed_by = problem
        self._changes.notify()

    def clear(self) -> None:
        """Free the samples of a closed feed now, since its owner may be garbage-collected late."""
        self._buffer.clear()

    def for_handover(self) -> tuple[StepSample, ...]:
        """The latest samples, for the next coordinator. Capped so as not to delay its start."""
        fitting = sum(
            size <= _HANDOVER_BYTES for size in accumulate(map(len, reversed(self._buffer)))
        )
        return self._read(self._count - fitting, fitting)

    async def watch(self, after_s: float = 0.0) -> AsyncGenerator[tuple[StepSample, ...], None]:
        """Yield the buffered samples that ended after `after_s`, and then all new ones."""
        seen, old = 0, self._count

        def has_update() -> bool:
            return self._closed_by is not None or self._count > seen

        while await self._changes.until(has_update) and self._count > seen:
            seen = max(seen, self._count - len(self._buffer))
            read = enumerate(self._read(seen, BATCH_SAMPLES), seen)
            batch = tuple(item for number, item in read if number >= old or item.ended_s > after_s)
            seen = min(seen + BATCH_SAMPLES, self._count)
            pause_s = 0 if seen < self._count else _BATCH_S
            if batch:
                yield batch
            await asyncio.sleep(pause_s)
        if self._closed_by and self._closed_by.code == "moved":  # the new coordinator has more
            raise ThunderloomError(self._closed_by)

    def _read(self, first: int, count: int) -> tuple[StepSample, ...]:
        options = first - (self._count - len(self._buffer))
        return tuple(
            map(StepSample.model_validate_json, islice(self._buffer, options, options + count))
        )
