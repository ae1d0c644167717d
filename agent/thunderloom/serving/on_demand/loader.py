"""Loads and unloads models for the whole cluster, on the online Mac with the lowest id.

Every Mac's requests hold their models here. It keeps nothing that cannot be rebuilt: if another Mac
takes its place, the holds move there, and the idle times start again.
"""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from thunderloom.cluster.peers import Peers
from thunderloom.domain.deployment import Deployment, DeployRequest
from thunderloom.domain.embedding import EmbeddingSpec
from thunderloom.domain.model import ModelSource, ModelSpec
from thunderloom.domain.on_demand import Loading, Residency
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.domain.tuning import Tuning
from thunderloom.node.changes import ChangeNotifier
from thunderloom.planner.history import remembered_request
from thunderloom.planner.on_demand import Unload, place_embedding, place_model, without_models
from thunderloom.protocol import embedding, on_demand
from thunderloom.protocol.on_demand import Granted, Hold, HoldEvent, ModelRef, Refused
from thunderloom.protocol.route import Empty
from thunderloom.protocol.route_table import RouteTable
from thunderloom.serving.on_demand.demand import Demand, Residents, residents_of
from thunderloom.serving.router import MAX_REQUESTS

_TICK_S = 1.0
_REPORT_DELAY_S = 10.0  # for a change on another Mac to show in this Mac's status

_log = logging.getLogger(__name__)


class Deployments(Protocol):
    async def load(self, request: DeployRequest, model: ModelSpec) -> Deployment: ...

    async def unload(self, deployment_id: str, reason: str) -> None: ...


@dataclass(frozen=True)
class LoaderContext:
    status: Callable[[], Status]
    peers: Peers
    changes: ChangeNotifier
    keep_alive_s: Callable[[], float]  # as set on this Mac

    def loader_id(self) -> str:
        return min([self.peers.own_id, *self.peers.online_reports()])


class Loader:
    def __init__(
        self,
        context: LoaderContext,
        deployments: Deployments,
        describe: Callable[[str], Awaitable[ModelSpec | EmbeddingSpec]],
    ) -> None:
        """`describe` must not use the internet."""
        self._context = context
        self._deployments = deployments
        self._describe = describe
        self._demand = Demand()
        self._events = ChangeNotifier()  # its own, so that a request does not resend the status
        self._is_stale = False
        self._blocked_at: object = None  # the state in which nothing could be loaded

    def bind(self, peer_routes: RouteTable) -> None:
        peer_routes.on_stream(on_demand.HOLD, self._hold)
        peer_routes.on_call(on_demand.UNLOAD, self._unload_when_idle)
        peer_routes.on_call(on_demand.RESIDENCIES, self._residencies)

    async def run(self) -> None:
        async def follow_cluster() -> None:
            def take() -> object:
                return residents_of(self._context.status()), self._context.loader_id()

            async for _ in self._context.changes.snapshots(take):
                self._wake()

        async with asyncio.TaskGroup() as group:
            group.create_task(follow_cluster())
            while True:
                self._is_stale = False
                if not await self._step():
                    has_timers = any(each.on_demand for each in self._observe().values())
                    await self._events.until(
                        lambda: self._is_stale, _TICK_S if has_timers else None
                    )

    async def _hold(self, hold: Hold) -> AsyncGenerator[HoldEvent, None]:
        if not hold.is_running and len(self._demand.waiting(hold.model)) >= MAX_REQUESTS:
            cause = f"{MAX_REQUESTS} requests are already waiting for this model."
            error = ThunderloomError.of("busy", cause, "Try again when some have finished.")
            yield Refused(problems=error.problems)
            return
        claim, sent = self._demand.add(hold), None
        try:
            self._wake()
            while await self._events.until_other(lambda: claim.answer, sent):
                assert claim.answer
                yield (sent := claim.answer)
        finally:
            self._demand.remove(claim, time.monotonic())
            self._wake()

    async def _unload_when_idle(self, message: ModelRef) -> None:
        """An idle model is gone when this returns."""
        residents, model = self._observe(), message.model
        if model in residents and not residents[model].on_demand:
            cause = f"{_name(model)} was deployed by hand, so only a person can stop it."
            raise ThunderloomError.of("input", cause, "Use the window, or `thunderloom stop`.")
        self._demand.expire(model)
        self._wake()
        if model in self._demand.expired(residents, time.monotonic()):
            await self._await_release(residents[model].grant.id)

    async def _residencies(self, _: Empty) -> tuple[Residency, ...]:
        return tuple(self._demand.residencies(self._observe(), time.monotonic()))

    def _wake(self) -> None:
        self._is_stale = True
        self._observe()

    def _observe(self) -> Residents:
        residents = residents_of(self._context.status())
        self._demand.observe(residents, self._context.keep_alive_s(), time.monotonic())
        self._events.notify()
        return residents

    async def _step(self) -> bool:
        """Load or unload something. False if there is nothing to do for now."""
        residents, demand, now_s = self._observe(), self._demand, time.monotonic()
        wanted = demand.wanted(residents)
        if not wanted:
            demand.draining, self._blocked_at = frozenset(), None
            if self._context.loader_id() != self._context.peers.own_id:
                demand.forget_uses()
                return False
        for model in demand.expired(residents, now_s):
            await self._unload([model], residents, "It was idle.")
            return True
        idle = [
            (each.grant, demand.is_idle(key, residents, now_s)) for key, each in residents.items()
        ]
        if (wanted, idle) == self._blocked_at:
            return False
        self._blocked_at = None
        for place, (model, context_tokens) in enumerate(wanted):
            try:
                if await self._load(model, context_tokens, may_unload=place == 0):
                    return True
            except Exception as error:
                self._refuse(model, context_tokens, error)
                return True
        self._blocked_at = wanted, idle
        return False

    async def _load(self, model: str, context_tokens: int | None, may_unload: bool) -> bool:
        """Take the next step towards it. False if it must wait for other models' requests."""
        context, demand = self._context, self._demand
        spec = await self._describe(model)
        longest = spec.max_context if isinstance(spec, ModelSpec) else None
        if longest and (context_tokens or 0) > longest:
            for claim in demand.waiting(model):
                if claim.hold.context_tokens == context_tokens:
                    claim.hold = claim.hold.model_copy(update={"context_tokens": longest})
            return True
        await context.changes.until(
            lambda: not context.status().has_ending_workers, _REPORT_DELAY_S
        )
        placement = await self._place(spec, context_tokens)
        if not isinstance(placement, Unload):
            await self._start(spec, placement)
            return True
        residents = self._observe()
        models = [key for key, each in residents.items() if each.grant.id in placement.ids]
        if may_unload:
            demand.draining = frozenset(models)
            if all(demand.is_idle(each, residents, time.monotonic()) for each in models):
                await self._unload(models, residents, f"{spec.name} needed the room.")
                return True
        names = " and ".join(map(_name, models))
        self._explain(model, f"{spec.name} loads when {names} has finished its requests.")
        return False

    async def _place(
        self, spec: ModelSpec | EmbeddingSpec, context_tokens: int | None
    ) -> tuple[DeployRequest, ModelSpec] | str | Unload:
        status, residents = self._context.status(), self._observe()
        own = residents.get(spec.source.ref)
        if own and not own.on_demand:
            cause = (
                f"{spec.name} was deployed by hand, with a context of {own.context_tokens} tokens."
            )
            fix = "Ask for no more than that, or deploy it with a longer one."
            raise ThunderloomError.in_field("context_tokens", cause, fix)
        models = self._demand.unloadable(residents, time.monotonic())
        ids = [residents[each].grant.id for each in models if residents[each] is not own]
        if isinstance(spec, EmbeddingSpec):
            return place_embedding(spec, status, ids)
        remembered, spec = await self._remembered(spec, status)
        # A model with too short a context makes room for itself.
        replaced = (own.grant.id,) if own and own.is_usable else ()
        status = without_models(status, replaced)
        found = await asyncio.to_thread(place_model, spec, remembered, context_tokens, status, ids)
        if isinstance(found, Unload):
            return Unload((*replaced, *found.ids))
        return Unload(replaced) if replaced else (found, spec)

    async def _remembered(
        self, spec: ModelSpec, status: Status
    ) -> tuple[DeployRequest | None, ModelSpec]:
        """How a person last deployed it, and its spec with that draft model, if it is stored."""
        if spec.source.ref in status.history.deployments:
            request = remembered_request(status, spec.source.ref)
            with suppress(ThunderloomError):
                named = request.tuning.draft_model
                draft = await self._describe(named) if named else None
                if not isinstance(draft, EmbeddingSpec):
                    return request, spec.drafted_for(request.tuning, draft)
        return None, spec.drafted_for(Tuning())

    async def _start(
        self, spec: ModelSpec | EmbeddingSpec, placement: tuple[DeployRequest, ModelSpec] | str
    ) -> None:
        """Return once its memory is reserved, so that the next plan does not count on that."""
        context, model = self._context, spec.source.ref
        self._explain(model, f"Loading {spec.name}.")

        def is_reserved() -> bool:
            status = context.status()
            if (own := status.deployment_of(model)) is None or not own.is_starting:
                return True
            return all(own.id in n.reserved_bytes for n in status.nodes if n.name in own.plan.nodes)

        if isinstance(placement, str):
            assert isinstance(spec, EmbeddingSpec)
            await context.peers.endpoint_by_name(placement).call(embedding.START_EMBEDDING, spec)
            await context.changes.until(
                lambda: model in residents_of(context.status()), _REPORT_DELAY_S
            )
            grant = Granted(id="", node=placement)
        else:
            deployment = await self._deployments.load(*placement)
            grant = Granted(id=deployment.id, epoch=deployment.epoch)
        resident = self._observe().get(model)
        self._demand.loaded_here(model)
        if resident is None or not resident.is_usable:  # it failed at once, and they are told why
            for claim in self._demand.waiting(model):
                claim.answer = grant
            self._events.notify()
        await context.changes.until(is_reserved)

    async def _unload(self, models: list[str], residents: Residents, reason: str) -> None:
        self._demand.draining |= set(models)
        try:
            for resident in map(residents.__getitem__, models):
                if resident.embedding and resident.grant.node:
                    node = self._context.peers.endpoint_by_name(resident.grant.node)
                    await node.call(embedding.STOP_EMBEDDING, resident.embedding)
                else:
                    await self._deployments.unload(resident.grant.id, reason)
                await self._await_release(resident.grant.id)
        finally:
            self._demand.draining -= set(models)

    async def _await_release(self, worker_id: str) -> None:
        def is_released() -> bool:
            status = self._context.status()
            is_reserved = any(worker_id in node.reserved_bytes for node in status.nodes)
            return not (is_reserved or status.deployment(worker_id))

        await self._context.changes.until(is_released, _REPORT_DELAY_S)

    def _explain(self, model: str, cause: str) -> None:
        for claim in self._demand.waiting(model):
            claim.answer = Loading.because(cause)
        self._events.notify()

    def _refuse(self, model: str, context_tokens: int | None, error: Exception) -> None:
        if not isinstance(error, ThunderloomError):
            _log.exception("Loading on demand failed")
            error = ThunderloomError.unexpected(error)
        problems = error.problems
        if context_tokens and error.code == "memory":
            problems = tuple(p.model_copy(update={"field": "context_tokens"}) for p in problems)
        for claim in self._demand.waiting(model):
            if claim.hold.context_tokens == context_tokens:
                claim.answer = Refused(problems=problems)
        self._events.notify()


def _name(model: str) -> str:
    return ModelSource(ref=model).name
