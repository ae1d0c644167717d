"""One step's work in the sampled layers of one kind: as a whole, and by component."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from copy import copy
from functools import partial
from math import ceil
from typing import Any, Literal, NamedTuple

import mlx.core as mx

from thunderloom.domain.profile import Component
from thunderloom.engine.profiling.dummy_weights import noise
from thunderloom.engine.profiling.recorder import Call
from thunderloom.engine.profiling.sampled_layers import Arguments, SampledLayer, map_arguments
from thunderloom.engine.profiling.stopwatch import Work
from thunderloom.engine.split.layer_output import arrays_in

_MIN_CALLS = 32  # of a quick component, in one evaluation
_QUICK: tuple[Component, ...] = ("rms_norm", "layer_norm", "rope", "partial_rope", "residual")


class Piece(NamedTuple):
    """Calls that are timed together. Bare attention is attention to a single token."""

    part: Component | Literal["whole", "bare_attention"]
    scale: float = 1.0
    repeats: int = 1
    has_weights: bool = False


WHOLE, _BARE_ATTENTION = Piece("whole"), Piece("bare_attention")


class LayerTimes(NamedTuple):
    """The times of one layer at its real size."""

    component_ms: dict[Component, float]
    weights_ms: float
    cache_ms: float  # what attention takes beyond its fixed cost


class LayerWork:
    def __init__(self, samples: Sequence[SampledLayer], taken: Mapping[int, Arguments]) -> None:
        self._samples = samples
        self._arguments = [map_arguments(noise, taken[sample.index]) for sample in samples]
        self._hidden: mx.array = self._arguments[0][0][0]
        self._is_decode = self._hidden.shape[1] == 1
        _evaluate(self._arguments)
        self.whole()  # not evaluated, but it compiles the layers' functions
        self.pieces: dict[Piece, Work] = {WHOLE: self.whole} | self._by_component()

    def whole(self) -> Any:
        return self._chain(self._samples, self._arguments)

    def paired(self) -> Work:
        """Run `whole` twice at once, in opposite orders, so that each reads different weights."""
        stream = mx.new_stream(mx.default_device())
        others = [map_arguments(noise, arguments) for arguments in reversed(self._arguments)]
        _evaluate(others)

        def both() -> Any:
            with mx.stream(stream):
                second = self._chain(self._samples[::-1], others)
            return self.whole(), second

        both()
        return both

    def add_up(self, times_ms: Mapping[Piece, float]) -> LayerTimes:
        """Scale the parts to sum to the whole, which alone includes every small operation."""
        layer_ms = {p: ms / p.repeats / len(self._samples) for p, ms in times_ms.items()}
        whole_ms, bare_ms = layer_ms.pop(WHOLE), layer_ms.pop(_BARE_ATTENTION, 0)
        rest_ms = whole_ms - sum(layer_ms.values())
        fit = min(1, whole_ms / sum(layer_ms.values()))
        component_ms: defaultdict[Any, float] = defaultdict(
            float, {"other": rest_ms} if rest_ms > 0 else {}
        )
        weights_ms = 0.0
        for piece, ms in layer_ms.items():
            real_ms = ms * fit + ms * (piece.scale - 1)
            component_ms[piece.part] += real_ms
            weights_ms += real_ms * piece.has_weights
        cache_ms = max(0, component_ms.get("attention", 0) - bare_ms * fit)
        return LayerTimes(component_ms, weights_ms, cache_ms)

    def _chain(self, samples: Sequence[SampledLayer], taken: Sequence[Arguments]) -> Any:
        """Each layer feeds the next, as in the model."""
        hidden = self._hidden
        for sample, arguments in zip(samples, taken, strict=True):
            args, kwargs = self._for_one_step(arguments)
            hidden = next(arrays_in(sample.layer(hidden, *args[1:], **kwargs)))
        return hidden

    def _for_one_step(self, arguments: Arguments) -> Arguments:
        """Each step starts at the same position. One token is written in place, as in a worker."""
        return map_arguments((lambda array: array) if self._is_decode else copy, arguments)

    def _by_component(self) -> dict[Piece, Work]:
        calls = self._record()
        pieces: defaultdict[Piece, list[Work]] = defaultdict(list)
        counts = Counter(call.component for call in calls)
        for call in calls:
            is_quick = self._is_decode and call.component in _QUICK
            repeats = ceil(_MIN_CALLS / counts[call.component]) if is_quick else 1
            piece = Piece(call.component, call.scale, repeats, has_weights=call.path is not None)
            pieces[piece] += [call.run] * repeats
            if call.component == "attention" and self._is_decode:
                pieces[_BARE_ATTENTION].append(_to_one_token(call.run))
        return {piece: partial(_run_all, runs) for piece, runs in pieces.items()}

    def _record(self) -> list[Call]:
        calls: list[Call] = []
        for sample, arguments in zip(self._samples, self._arguments, strict=True):
            args, kwargs = self._for_one_step(arguments)
            result, made = sample.recorder.record(partial(sample.layer, *args, **kwargs))
            inputs = [[*call.run.args, *call.run.keywords.values()] for call in made]
            mx.eval(list(arrays_in([result, inputs])))
            # Operators cannot be recorded. Each mixer or MLP is followed by one addition.
            present = {call.component for call in made}
            blocks = bool(present & {"attention", "other"}) + bool(present & {"down", "experts"})
            calls += made + [Call("residual", partial(mx.add, args[0], args[0]))] * max(1, blocks)
        return calls


def _evaluate(taken: Sequence[Arguments]) -> None:
    mx.eval([list(arrays_in([args, [*kwargs.values()]])) for args, kwargs in taken])


def _run_all(runs: Sequence[Work]) -> list[Any]:
    return [run() for run in runs]


def _to_one_token(attend: partial[Any]) -> Work:
    queries, *cached = attend.args
    first = [mx.contiguous(array[..., :1, :]) for array in cached]
    mx.eval(first)
    return partial(attend.func, queries, *first, **attend.keywords | {"mask": None})
