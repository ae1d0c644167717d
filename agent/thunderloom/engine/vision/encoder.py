"""Adds to a scheduled step what its pictures need, encoding each tile when a chunk reaches it."""

from collections.abc import Callable
from dataclasses import replace
from weakref import WeakKeyDictionary

import mlx.core as mx

from thunderloom.engine.loop.step import StepPictures
from thunderloom.engine.placeholder import to_tensor
from thunderloom.engine.schedule.state import SchedulerOutput
from thunderloom.engine.vision.spans import PictureSpan
from thunderloom.engine.vision.tower import VisionTower


class PictureEncoder:
    def __init__(self, tower: VisionTower, before_encoding: Callable[[int], None]) -> None:
        """`before_encoding` is given a tile's number of tokens, since the wait may be long."""
        self._tower = tower
        self._before_encoding = before_encoding
        # Of tiles that a chunk has cut. They go with their request if it is cancelled.
        self._features: WeakKeyDictionary[PictureSpan, mx.array] = WeakKeyDictionary()

    def with_pictures(self, output: SchedulerOutput) -> SchedulerOutput:
        """The scheduler gives picture tokens only to steps of one row."""
        rows = output.scheduled_requests
        if not any(row.request.pictures for row in rows):
            return output
        stop = rows[0].length_after
        start = stop - len(output.step.tokens[0])
        spans = [s for s in rows[0].request.pictures if s.start < stop and start < s.stop]
        grids = [[(s.start, *s.shape) for s in row.request.pictures if s.shape] for row in rows]
        if not spans and not any(grids):
            return output
        runs = [(max(s.start, start) - start, min(s.stop, stop) - start) for s in spans]
        pictures, data = StepPictures(grids=grids if any(grids) else (), runs=runs), b""
        if spans:
            pieces = [self._piece(span, start, stop) for span in spans]
            tensor = to_tensor(mx.contiguous(mx.concatenate(pieces, axis=1)))
            pictures = pictures.model_copy(update={"dtype": tensor.dtype, "shape": tensor.shape})
            data = bytes(tensor.data)
        return replace(output, step=replace(output.step, pictures=pictures, features=data))

    def _piece(self, span: PictureSpan, start: int, stop: int) -> mx.array:
        features = self._features.pop(span, None)
        if features is None:
            self._before_encoding(span.stop - span.start)
            features = self._tower.encode(span)
        if stop < span.stop:
            self._features[span] = features
        return features[:, max(0, start - span.start) : stop - span.start]
