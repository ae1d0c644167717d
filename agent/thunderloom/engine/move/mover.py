"""One rank's part in a move: free what departs, carry the caches, and read only what arrives."""

import gc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mlx.core as mx

from thunderloom.domain.plan import Replica, Stage
from thunderloom.domain.ring import Ring
from thunderloom.engine import loading
from thunderloom.engine.group import Group
from thunderloom.engine.holding import Holding, hold
from thunderloom.engine.move.carrier import Carrier
from thunderloom.engine.runner import Runner
from thunderloom.engine.split.part import Part
from thunderloom.engine.split.survey import survey
from thunderloom.planner.moves import transfers
from thunderloom.protocol.worker import Brief


class Mover:
    def __init__(self, brief: Brief, runner: Runner, float32: bool) -> None:
        self._job = brief.assignment
        self._folder = Path(brief.folder)
        self._runner = runner
        self._float32 = float32
        self._ring = _ring_of(self._job.replica)

    def move(self, group: Group, replica: Replica, load: Callable[[], object]) -> None:
        """With no step under way. `load` reads the weights and warms up, on empty stores."""
        runner, old, new = self._runner, self._ring, _ring_of(replica)
        departing = {lap: store.take_out() for lap, store in runner.stores.items()}
        slots = self._rehold(old, new)
        gc.collect()  # a model's modules refer to each other
        mx.clear_cache()
        layouts = {lap: held.part.layout for lap, held in runner.holdings.items()}
        carrier = Carrier(group, group.rank, group.size, departing, layouts)
        for layer, own in enumerate(slots):
            carrier.carry(own, transfers(self._job.spec, old, new, layer))
        load()
        for lap, store in runner.stores.items():
            store.put_in(carrier.luggage(lap))
        self._ring = new

    def _rehold(self, old: Ring, new: Ring) -> list[frozenset[int]]:
        """Gives `first_uses`."""
        job, runner = self._job, self._runner
        stages = old.stages_of(job.node), new.stages_of(job.node)
        holdings: list[Holding | None] = []
        slots: list[frozenset[int]] = []
        with loading.clean_view(self._folder) as view:
            for lap, (before, after) in enumerate(zip(*stages, strict=True)):
                if before is None or after is None:
                    holdings.append(None)
                    continue
                model = loading.open_model(view, job.spec.name)
                slots = slots or first_uses(model)  # the same on every lap
                held = hold(Part(model, after.layers), after, job.spec, runner.team, self._float32)
                _inherit(held, runner.holdings[lap], before, after)
                holdings.append(held)
        runner.hold(holdings)
        return slots


def first_uses(model: Any) -> list[frozenset[int]]:
    """The cache slots that each layer is the first to use."""
    slots = [layer.slots for layer in survey(model)]
    return [own.difference(*slots[:index]) for index, own in enumerate(slots)]


def _inherit(new: Holding, old: Holding, before: Stage, after: Stage) -> None:
    """Take over the weights that are in memory already. With other shares, none are."""
    if before.shares != after.shares:
        return
    layers = new.part.model.layers
    staying = set(before.layers) & set(after.layers)
    others = {at: layer.parameters() for at, layer in enumerate(layers) if at not in staying}
    new.part.model.update(old.part.model.parameters())
    for at, own in others.items():
        layers[at].update(own)


def _ring_of(replica: Replica) -> Ring:
    ring = Ring.of(replica)
    assert ring, "the coordinator validated the plan"
    return ring
