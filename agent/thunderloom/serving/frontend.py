"""Runs this Mac's sessions, and forwards its other requests to whichever Mac coordinates."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress

from thunderloom.cluster.peers import Peers
from thunderloom.domain.deployment import Deployment
from thunderloom.domain.metrics import StepSample
from thunderloom.domain.plan import Plan
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.request import Interrupted, ReplyEvent
from thunderloom.domain.status import Status
from thunderloom.node.changes import ChangeNotifier
from thunderloom.protocol import control, peer
from thunderloom.protocol.prefix_folder import LOCAL_NODES
from thunderloom.protocol.route import Call, Endpoint, In, Out
from thunderloom.protocol.route_table import RouteTable
from thunderloom.serving.session import NOT_DEPLOYED, Session

_RETRY_S = 0.25
_EARLY_CANCEL_S = 5.0  # a cancel can overtake its request, since they use different connections


class _Cancellation:
    """Interrupts a session only while it waits for its next event, never inside a `yield`."""

    def __init__(self, is_set: bool) -> None:
        self.is_set = is_set
        self.waiting: asyncio.Timeout | None = None

    def set(self) -> None:
        self.is_set = True
        if self.waiting and not self.waiting.expired():
            self.waiting.reschedule(0)


class Frontend:
    def __init__(self, status: Callable[[], Status], peers: Peers, changes: ChangeNotifier) -> None:
        self._status = status
        self._peers = peers
        self._changes = changes
        self._sessions: dict[tuple[str, str], _Cancellation] = {}  # by deployment and request
        self._early_cancels: deque[tuple[tuple[str, str], float]] = deque(maxlen=256)
        self._recent: deque[tuple[str, str]] = deque(maxlen=256)

    @property
    def is_idle(self) -> bool:
        return not self._sessions

    def bind(self, peer_routes: RouteTable, routes: RouteTable) -> None:
        routes.on_stream(control.GENERATE, self._generate)
        routes.on_stream(control.SAMPLES, self._samples)
        routes.on_call(control.COUNT_TOKENS, lambda m: self._forward(m, peer.COUNT_TOKENS, m))
        routes.on_call(control.COMPARE, lambda m: self._forward(m, control.COMPARE, m))
        routes.on_call(control.CANCEL, self._cancel_anywhere)
        peer_routes.on_call(peer.CANCEL, self._cancel)

    async def _generate(self, message: control.Generate) -> AsyncGenerator[ReplyEvent, None]:
        key, first = (message.deployment, message.request.id), self._require_accepting(message)
        if key in self._sessions:
            cause = f"A request with the id {message.request.id} is already running."
            raise ThunderloomError.of("input", cause, "Give each request its own id.")
        status = self._status()
        asked_at = LOCAL_NODES if status.is_local else status.this_mac.id
        session = Session(
            message.request.model_copy(update={"asked_at": asked_at}), time.monotonic()
        )
        cancellation = self._sessions[key] = _Cancellation(self._was_cancelled_early(key))
        try:
            async with aclosing(self._attempts(session, first)) as events:
                while not (session.is_finished or cancellation.is_set):
                    try:
                        async with asyncio.timeout(None) as cancellation.waiting:
                            event = await anext(events)
                    except TimeoutError:
                        break
                    finally:
                        cancellation.waiting = None
                    yield event
            if not session.is_finished:
                yield session.cancel(self._plan_of(first), time.monotonic())
        finally:
            del self._sessions[key]
            self._recent.append(key)
            if self.is_idle:
                self._changes.notify()

    async def _attempts(
        self, session: Session, deployment: Deployment
    ) -> AsyncGenerator[ReplyEvent, None]:
        def plan() -> Plan:
            return self._plan_of(deployment)

        while True:
            attempt = session.next_attempt(deployment.id, time.monotonic())
            try:
                coordinator = self._coordinator(deployment)
                async with aclosing(coordinator.stream(peer.GENERATE, attempt)) as parts:
                    async for part in parts:
                        if event := session.receive(part, plan, time.monotonic()):
                            yield event
            except ThunderloomError as error:
                deployment = await self._after(error, deployment)
                if error.code == "unreachable" and deployment.state != "ready":
                    problem = next(iter(deployment.problems), error.problems[0])
                    if event := session.receive(
                        Interrupted(problem=problem), plan, time.monotonic()
                    ):
                        yield event

    async def _samples(
        self, message: control.WatchSamples
    ) -> AsyncGenerator[tuple[StepSample, ...], None]:
        deployment = self._require(message)
        while True:
            try:
                stream = self._coordinator(deployment).stream(control.SAMPLES, message)
                async with aclosing(stream) as batches:
                    async for batch in batches:
                        yield batch
                        message = message.model_copy(update={"after_s": batch[-1].ended_s})
                return
            except ThunderloomError as error:
                with suppress(ThunderloomError):
                    deployment = await self._after(error, deployment)
                    if deployment.id == message.deployment:
                        continue
                return

    async def _forward(
        self, about: control.DeploymentRef, route: Call[In, Out], message: In
    ) -> Out:
        while True:
            deployment = self._require_accepting(about)
            try:
                return await self._coordinator(deployment).call(route, message)
            except ThunderloomError as error:
                await self._after(error, deployment)

    async def _after(self, error: ThunderloomError, before: Deployment) -> Deployment:
        """The model's deployment, to try again. Raises if that could not help."""
        if error.code not in ("moved", "unreachable"):
            raise error
        await asyncio.sleep(_RETRY_S)
        now = self._status().deployment_of(before.model)
        if now is None or not now.is_live:
            raise ThunderloomError(*now.problems if now else [NOT_DEPLOYED])
        return now

    async def _cancel_anywhere(self, message: control.Cancel) -> None:
        async def ask(node_id: str) -> None:
            with suppress(ThunderloomError):
                await self._peers.endpoint(node_id).call(peer.CANCEL, message)

        key = message.deployment, message.request_id
        is_own = key in self._sessions or key in self._recent
        await self._cancel(message)
        if not is_own:
            await asyncio.gather(*map(ask, self._peers.online_reports()))

    async def _cancel(self, message: control.Cancel) -> None:
        key = message.deployment, message.request_id
        if key in self._sessions:
            self._sessions[key].set()
        elif key not in self._recent:
            self._early_cancels.append((key, time.monotonic()))

    def _was_cancelled_early(self, key: tuple[str, str]) -> bool:
        since_s = time.monotonic() - _EARLY_CANCEL_S
        return any(each == key and at_s > since_s for each, at_s in self._early_cancels)

    def _require(self, message: control.DeploymentRef) -> Deployment:
        deployment = self._status().deployment(message.deployment)
        if deployment is None:
            raise ThunderloomError(NOT_DEPLOYED)
        return deployment

    def _require_accepting(self, message: control.DeploymentRef) -> Deployment:
        """New work is refused while the deployment waits, since that may last indefinitely."""
        deployment = self._require(message)
        if deployment.state in ("waiting", "failed"):
            raise ThunderloomError(*deployment.problems)
        return deployment

    def _plan_of(self, deployment: Deployment) -> Plan:
        return (self._status().deployment_of(deployment.model) or deployment).plan

    def _coordinator(self, deployment: Deployment) -> Endpoint:
        return self._peers.multiplexed(deployment.coordinator)
