"""On the Mac that was asked: holds a request's model at the loader, and follows its loading."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial

from thunderloom.domain.deployment import Deployment, DeployRequest
from thunderloom.domain.model import ModelSource, ModelSpec
from thunderloom.domain.on_demand import Loaded, LoadEvent, Loading, LoadRequest
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.request import ReplyEvent
from thunderloom.planner.decision import decide
from thunderloom.planner.on_demand import fewest_to_unload
from thunderloom.protocol import control, embedding, on_demand
from thunderloom.protocol.on_demand import Granted, Hold, HoldEvent, Refused
from thunderloom.protocol.route import Empty, Endpoint
from thunderloom.protocol.route_table import RouteTable
from thunderloom.serving.on_demand.demand import residents_of
from thunderloom.serving.on_demand.loader import LoaderContext
from thunderloom.serving.session import NOT_DEPLOYED

_RETRY_S = 0.25
_REPORT_DELAY_S = 10.0


class Holds:
    def __init__(self, context: LoaderContext, share: Callable[[str], Awaitable[None]]) -> None:
        self._share = share
        self._context = context

    def bind(self, routes: RouteTable) -> None:
        """Call this once `control.GENERATE` is bound."""
        routes.forward(on_demand.UNLOAD, self._loader)
        routes.forward(on_demand.RESIDENCIES, self._loader)
        routes.on_stream(on_demand.LOAD, self.load)
        routes.around_stream(control.GENERATE, self._count_as_use)

    async def load(self, request: LoadRequest) -> AsyncGenerator[LoadEvent, None]:
        """Yield the progress, and then `Loaded`. The model is held until this is closed."""
        own = self._context.status().deployment_of(request.model)
        is_by_hand = own and own.is_live and not own.on_demand
        if own and is_by_hand and (request.context_tokens or 0) <= own.workload.context_tokens:
            async for event in self._follow(request.model, Granted(id=own.id, epoch=own.epoch)):
                yield event
            await asyncio.Future()
        if request.model not in residents_of(self._context.status()):
            await self._share(request.model)
        keep_alive_s = request.keep_alive_s
        keep_alive_s = self._context.keep_alive_s() if keep_alive_s is None else keep_alive_s
        async with self._held(Hold(**dict(request) | {"keep_alive_s": keep_alive_s})) as answers:
            while isinstance(answer := await answers.get(), Loading):
                yield answer
            if isinstance(answer, Refused):
                raise ThunderloomError(*answer.problems)
            async for event in self._follow(request.model, answer):
                yield event
            await asyncio.Future()

    async def make_room(self, request: DeployRequest, spec: ModelSpec) -> None:
        """Unload the idle models that are in the way of a person's deployment, if that helps."""
        status, loader = self._context.status(), self._loader()
        residents = residents_of(status)
        if not any(each.on_demand for each in residents.values()):
            return
        with suppress(ThunderloomError):  # the deployment's own check says why it does not fit
            idle = {
                residents[each.model].grant.id: each.model
                for each in await loader.call(on_demand.RESIDENCIES, Empty())
                if each.is_idle and each.model in residents and each.model != spec.source.ref
            }
            place = partial(decide, request, spec)
            ids = await asyncio.to_thread(fewest_to_unload, place, status, list(idle))
            for key in ids:
                await loader.call(on_demand.UNLOAD, on_demand.ModelRef(model=idle[key]))
            await self._context.changes.until(
                lambda: (
                    not any(n.reserved_bytes.keys() & ids for n in self._context.status().nodes)
                ),
                _REPORT_DELAY_S,
            )

    async def _count_as_use(
        self, message: control.Generate, events: AsyncGenerator[ReplyEvent, None]
    ) -> AsyncGenerator[ReplyEvent, None]:
        """A client may also write to a deployment that it does not hold."""
        deployment = self._context.status().deployment(message.deployment)
        is_on_demand = deployment is not None and deployment.on_demand
        hold = Hold(model=deployment.model, is_running=True) if deployment else None
        async with self._held(hold if is_on_demand else None), aclosing(events):
            async for event in events:
                yield event

    @asynccontextmanager
    async def _held(self, hold: Hold | None) -> AsyncIterator[asyncio.Queue[HoldEvent]]:
        answers: asyncio.Queue[HoldEvent] = asyncio.Queue()
        task = asyncio.create_task(self._keep(hold, answers.put_nowait)) if hold else None
        try:
            yield answers
        finally:
            if task:
                task.cancel()
                await asyncio.wait([task])

    async def _keep(self, hold: Hold, report: Callable[[HoldEvent], None]) -> None:
        """Keep the hold at whichever Mac is the loader."""

        async def hold_there() -> None:
            nonlocal hold
            while True:
                with suppress(ThunderloomError):
                    async with aclosing(self._loader().stream(on_demand.HOLD, hold)) as answers:
                        async for answer in answers:
                            report(answer)
                            if isinstance(answer, Granted):
                                hold = hold.model_copy(update={"is_running": True})
                await asyncio.sleep(_RETRY_S)

        while True:
            async with asyncio.TaskGroup() as group:
                holding, loader_id = group.create_task(hold_there()), self._context.loader_id
                await self._context.changes.until_other(loader_id, loader_id())
                holding.cancel()

    async def _follow(self, model: str, grant: Granted) -> AsyncIterator[LoadEvent]:
        if grant.node:
            workers = self._context.status().embedding_workers
            if not any(each.is_ready and each.id == grant.id for each in workers):
                yield Loading.because(f"Loading {ModelSource(ref=model).name} on {grant.node}.")
                probe = embedding.EmbedJob(model=model, texts=("a",))  # it waits, or says why not
                await self._context.peers.endpoint_by_name(grant.node).call(
                    embedding.RUN_JOB, probe
                )
            yield Loaded(node=grant.node)
            return

        def shown() -> Deployment | None:
            found = self._context.status().deployment(grant.id)
            return found if found and found.epoch >= grant.epoch else None

        changes, progress = self._context.changes, None
        await changes.until(shown, _REPORT_DELAY_S)
        while (deployment := shown()) and deployment.state == "loading":
            if progress != (progress := Loading.of(deployment)):
                yield progress
            await changes.until_other(shown, deployment)
        if deployment is None or not deployment.takes_requests:
            raise ThunderloomError(*deployment.problems if deployment else [NOT_DEPLOYED])
        yield Loaded(deployment=deployment)

    def _loader(self) -> Endpoint:
        return self._context.peers.multiplexed_to(self._context.loader_id())
