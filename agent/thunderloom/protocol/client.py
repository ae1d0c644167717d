"""The client that the window and the command line share."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from typing import Self

from thunderloom import __version__
from thunderloom.attachments.pictures import compact_request
from thunderloom.domain.activity import ActivityEvent
from thunderloom.domain.api import ApiSettings, ApiState
from thunderloom.domain.comparison import CompressionEffect
from thunderloom.domain.deployment import Deployment, DeployRequest, ImprovementPolicy
from thunderloom.domain.embedding import EmbedRequest, decode_vector
from thunderloom.domain.history import PlanMeasurement
from thunderloom.domain.inventory import (
    Inventory,
    ModelUpdate,
    Transfer,
    TransferAction,
    UnusedFiles,
)
from thunderloom.domain.metrics import StepSample
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.model_check import ModelCheck
from thunderloom.domain.node import Network, Node, NodeSettings
from thunderloom.domain.on_demand import AvailableModel, LoadEvent, LoadRequest, Residency
from thunderloom.domain.plan import Plan
from thunderloom.domain.prefix_cache import PrefixCacheChange, PrefixCacheUse
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.domain.profile import ProfileRequest, ProfileUpdate
from thunderloom.domain.request import Finished, ReplyEvent, Request, Result
from thunderloom.domain.setup import Remedy, Undo
from thunderloom.domain.status import Status
from thunderloom.protocol import control, model_store, on_demand
from thunderloom.protocol.activity import ACTIVITY, DIAGNOSTICS
from thunderloom.protocol.embedding import EMBED
from thunderloom.protocol.history import FORGET_MODEL, RECORD_MEASUREMENT, ForgetModel
from thunderloom.protocol.home import Home
from thunderloom.protocol.http_client import HttpEndpoint, new_session
from thunderloom.protocol.lock_holder import find_agent
from thunderloom.protocol.prefix_cache import FORGET_CHAT, PREFIX_CACHE, ForgetChat
from thunderloom.protocol.profiling import PROFILE
from thunderloom.protocol.route import Empty
from thunderloom.protocol.version_check import VersionMismatchError, local_mismatch

_NO_AGENT = Problem(
    code="no_agent",
    cause="Thunderloom's agent is not running on this Mac.",
    fix="Open the app, or run `thunderloom agent`.",
)


class Client:
    """Talks to the agent of one state folder. Every failure is a `ThunderloomError`.

    Create it inside the event loop that will use it. It looks the agent up for each call, so it
    survives a restart. Close a stream (`contextlib.aclosing`) to cancel the work behind it.
    """

    def __init__(self, home: Home | None = None) -> None:
        self._home = home or Home.default()
        self._session = new_session()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._session.close()

    async def is_running(self) -> bool:
        """Whether the agent answers. Raises if it is of another version."""
        try:
            await self.status()
        except VersionMismatchError:
            raise
        except ThunderloomError:
            return False
        return True

    async def status(self) -> Status:
        return await self._agent().call(control.STATUS, Empty())

    async def watch(self) -> AsyncGenerator[Status, None]:
        """The status now, and again after each change, at most ten times a second."""
        history = None
        async with aclosing(self._agent().stream(control.WATCH, Empty())) as statuses:
            async for status in statuses:
                if history is None or status.history.revision != history.revision:
                    history = status.history  # which the agent sends only when it has changed
                yield status.model_copy(update={"history": history})

    async def wait_for(self, condition: Callable[[Status], object]) -> Status:
        async with aclosing(self.watch()) as statuses:
            async for status in statuses:
                if condition(status):
                    return status
        raise ThunderloomError(_NO_AGENT)

    def activity(self) -> AsyncGenerator[tuple[ActivityEvent, ...], None]:
        """Every online Mac's recent events, even if there are none, and then new ones.

        Each batch is in time order. A Mac that returns may bring events older than the last batch.
        """
        return self._agent().stream(ACTIVITY, Empty())

    async def diagnostics(self) -> bytes:
        """A zip of every online Mac's status, events and logs, without prompts, replies or keys."""
        return (await self._agent().call(DIAGNOSTICS, Empty())).zip

    async def new_code(self) -> str:
        """Let another Mac pair with this one, for the next ten minutes."""
        return await self._agent().call(control.NEW_CODE, Empty())

    async def pair(self, addresses: str | Sequence[str], code: str) -> Node:
        """Add the Mac that shows `code`, at the first of its addresses that answers."""
        tried = (addresses,) if isinstance(addresses, str) else tuple(addresses)
        return await self._agent().call(control.PAIR, control.Pair(addresses=tried, code=code))

    async def unpair(self, node: str) -> None:
        await self._agent().call(control.UNPAIR, control.NodeRef(node=node))

    async def configure(self, node: str, settings: NodeSettings) -> None:
        """A memory limit and a pause take effect at once, and the rest with the next plan."""
        await self._agent().call(control.CONFIGURE, control.Configure(node=node, settings=settings))

    async def free(self, node: str, force: bool = False) -> None:
        """Move every model off a node, and pause its sharing.

        With `force`, do so even if a model does not fit on the other Macs and has to wait.
        """
        await self._agent().call(control.FREE, control.Free(node=node, force=force))

    async def trust_network(self, network: Network | None) -> None:
        """Send tensors unencrypted on this network and no other, between the Macs now online."""
        for node in (await self.status()).nodes:
            if node.online:
                await self.configure(
                    node.name, node.settings.model_copy(update={"trusted_network": network})
                )

    async def prefix_cache(
        self, limit_bytes: int | None = None, *, clear: bool = False
    ) -> tuple[PrefixCacheUse, ...]:
        """Show, limit or empty the prefix cache on every online Mac's disk. A limit of 0 is off."""
        change = PrefixCacheChange(limit_bytes=limit_bytes, clear=clear)
        return await self._agent().call(PREFIX_CACHE, change)

    async def forget_chat(self, chat_id: str) -> None:
        """Delete from every Mac's disk what requests with this `chat_id` have cached."""
        await self._agent().call(FORGET_CHAT, ForgetChat(chat_id=chat_id))

    async def measure_links(self) -> None:
        await self._agent().call(control.MEASURE_LINKS, Empty())

    async def review_setup(self) -> tuple[Undo, ...]:
        """Probe this Mac again, and list the set-up assistant's changes that can be undone."""
        return await self._agent().call(control.REVIEW_SETUP, Empty())

    async def apply_remedy(self, remedy: Remedy) -> tuple[Undo, ...]:
        """Fix a set-up finding on this Mac. Waits while macOS asks for an administrator."""
        return await self._agent().call(control.APPLY_REMEDY, remedy)

    async def undo_remedy(self, undo: Undo) -> tuple[Undo, ...]:
        return await self._agent().call(control.UNDO_REMEDY, undo)

    async def describe(self, model: str) -> ModelSpec:
        """Read a model's shape from disk or from the Hub, without fetching its weights."""
        return await self._agent().call(control.DESCRIBE, control.DescribeModel(model=model))

    async def check_model(self, model: str) -> ModelCheck:
        """Say whether a model loads and what it can do, without fetching its weights."""
        return await self._agent().call(model_store.CHECK, model_store.CheckModel(model=model))

    def watch_library(self) -> AsyncGenerator[Inventory, None]:
        """Each Mac's models, disk use and transfers: now, and again after each change."""
        return self._agent().stream(model_store.WATCH_INVENTORY, Empty())

    async def library(self) -> Inventory:
        async with aclosing(self.watch_library()) as inventories:
            return await anext(inventories)

    async def download(
        self, model: str, nodes: Sequence[str] = (), plan: Plan | None = None
    ) -> tuple[Transfer, ...]:
        """Download a full copy to each of `nodes`, or to each node of `plan` the files it needs.

        With neither, one full copy goes to the Mac with the most disk space, unless a Mac has one.
        Returns the transfers started, which continue without this client and after a restart.
        """
        message = model_store.DownloadModel(model=model, nodes=tuple(nodes), plan=plan)
        return await self._agent().call(model_store.DOWNLOAD, message)

    async def update_model(self, model: str) -> ModelUpdate:
        """Start downloading the latest revision, if it is newer than the stored one."""
        return await self._agent().call(model_store.UPDATE, model_store.UpdateModel(model=model))

    async def control_transfer(self, transfer: Transfer, action: TransferAction) -> None:
        """Pause, resume or cancel a transfer. Cancelling deletes only the unfinished files."""
        message = model_store.ControlTransfer(
            node=transfer.node, transfer=transfer.id, action=action
        )
        await self._agent().call(model_store.CONTROL_TRANSFER, message)

    async def delete_model(
        self, ref: str, node: str | None = None, revision: str | None = None
    ) -> int:
        """Delete from one Mac's store, or all. Returns the bytes freed. `ref` is `source.ref`.

        A Mac that is offline deletes it when it returns.
        """
        message = model_store.DeleteModel(ref=ref, revision=revision, node=node)
        return await self._agent().call(model_store.DELETE, message)

    async def unused_files(self) -> tuple[UnusedFiles, ...]:
        """The stored files that no deployment and no second copy needs, and old revisions."""
        return await self._agent().call(model_store.PRUNE, model_store.Prune())

    async def prune(self, unused: Sequence[UnusedFiles]) -> tuple[UnusedFiles, ...]:
        """Delete those of these files that are still unused, and return them."""
        message = model_store.Prune(confirmed=tuple(unused))
        return await self._agent().call(model_store.PRUNE, message)

    async def set_hub_token(self, token: str | None) -> None:
        """The token stays on this Mac, which fetches gated files for others. None deletes it."""
        await self._agent().call(model_store.SET_TOKEN, model_store.SetToken(token=token))

    async def move_store(self, node: str, folder: str | None) -> None:
        """Move a Mac's store into `folder`, or with None to its state folder, and wait for it."""
        await self._agent().call(
            model_store.MOVE_STORE, model_store.MoveStore(node=node, folder=folder)
        )

    async def keep_whole(self, enabled: bool, node: str | None = None) -> None:
        """Set whether one Mac, or any, may keep second copies of a deployed model's files."""
        await self._agent().call(
            model_store.KEEP_WHOLE, model_store.KeepWhole(enabled=enabled, node=node)
        )

    def profile(self, request: ProfileRequest) -> AsyncGenerator[ProfileUpdate, None]:
        """Time a model's components on each node. One node's problem does not stop the others."""
        return self._agent().stream(PROFILE, request)

    async def deploy(self, request: DeployRequest) -> Deployment:
        """Check the plan and start applying it. That continues if this client disconnects."""
        return await self._agent().call(control.DEPLOY, request)

    async def wait_ready(
        self, deployment_id: str, on_progress: Callable[[Deployment], None] = lambda _: None
    ) -> Deployment:
        """Raises if the deployment fails, has to wait, or rolls back to its previous plan."""

        def settled(status: Status) -> bool:
            deployment = status.deployment(deployment_id)
            if deployment:
                on_progress(deployment)
            return deployment is None or not deployment.is_starting

        deployment = (await self.wait_for(settled)).deployment(deployment_id)
        if deployment is None:
            cause = "The deployment was stopped while it loaded."
            raise ThunderloomError.of("stopped", cause, "Run the model again.")
        if deployment.problems:
            raise ThunderloomError(*deployment.problems)
        return deployment

    async def available_models(self) -> tuple[AvailableModel, ...]:
        """The models that `load` and `embed` take: those of which the Macs have every file."""
        return await self._agent().call(on_demand.AVAILABLE, Empty())

    def load(self, request: LoadRequest) -> AsyncGenerator[LoadEvent, None]:
        """Load a model on demand. After `Loaded`, it is held until the stream is closed."""
        return self._agent().stream(on_demand.LOAD, request)

    async def unload(self, model: str) -> None:
        """Unload a model that was loaded on demand, once its requests have finished."""
        await self._agent().call(on_demand.UNLOAD, on_demand.ModelRef(model=model))

    async def residencies(self) -> tuple[Residency, ...]:
        """The models that were loaded on demand, and when each will be unloaded."""
        return await self._agent().call(on_demand.RESIDENCIES, Empty())

    async def embed(self, request: EmbedRequest) -> list[list[float]]:
        """A unit vector for each text. The model is loaded on demand."""
        parts = [part async for part in self._agent().stream(EMBED, request)]
        return [decode_vector(vector) for part in parts for vector in part.vectors]

    async def set_improvements(self, deployment_id: str, improvements: ImprovementPolicy) -> None:
        """Unlike deploying again, this keeps an applied plan that is waiting for a Mac."""
        message = control.SetImprovements(deployment=deployment_id, improvements=improvements)
        await self._agent().call(control.SET_IMPROVEMENTS, message)

    async def stop(self, deployment_id: str) -> None:
        """Returns once every worker has exited. Also cancels loading and clears a failure."""
        await self._agent().call(control.STOP, control.DeploymentRef(deployment=deployment_id))

    async def generate(
        self, deployment_id: str, request: Request
    ) -> AsyncGenerator[ReplyEvent, None]:
        """Each sequence ends with `Finished`, or this raises. Earlier tokens stay valid."""
        message = control.Generate(deployment=deployment_id, request=await _compact(request))
        async with aclosing(self._agent().stream(control.GENERATE, message)) as events:
            async for event in events:
                yield event

    async def complete(self, deployment_id: str, request: Request) -> list[Result]:
        """`generate`, without the streaming: a result for each sequence."""
        events = self.generate(deployment_id, request)
        return [event.result async for event in events if isinstance(event, Finished)]

    async def count_tokens(self, deployment_id: str, request: Request) -> int:
        """The prompt's length after the chat template, even if it exceeds the context."""
        message = control.Generate(deployment=deployment_id, request=await _compact(request))
        return await self._agent().call(control.COUNT_TOKENS, message)

    async def compare_compressions(self, deployment_id: str) -> tuple[CompressionEffect, ...]:
        """What each compression saves on the stage links, and how much it changes the output."""
        message = control.DeploymentRef(deployment=deployment_id)
        return await self._agent().call(control.COMPARE, message)

    async def cancel(self, deployment_id: str, request_id: str) -> None:
        """Make a running `generate` finish as `cancelled`."""
        message = control.Cancel(deployment=deployment_id, request_id=request_id)
        await self._agent().call(control.CANCEL, message)

    def samples(
        self, deployment_id: str, after_s: float = 0.0
    ) -> AsyncGenerator[tuple[StepSample, ...], None]:
        """Recent samples, then new ones in small batches, until the deployment ends.

        To resume a broken stream, give the `ended_s` of its last sample as `after_s`.
        """
        message = control.WatchSamples(deployment=deployment_id, after_s=after_s)
        return self._agent().stream(control.SAMPLES, message)

    async def record_measurement(self, measurement: PlanMeasurement) -> None:
        await self._agent().call(RECORD_MEASUREMENT, measurement)

    async def forget_model(self, model: str) -> None:
        """Clear a model's measurements and its remembered plan. `model` is `source.ref`."""
        await self._agent().call(FORGET_MODEL, ForgetModel(model=model))

    async def api(self) -> ApiState:
        return await self._agent().call(control.API, Empty())

    async def configure_api(self, settings: ApiSettings) -> ApiState:
        """Takes effect at once, and is kept for later starts of this Mac's agent."""
        return await self._agent().call(control.CONFIGURE_API, settings)

    def lease_api(self, settings: ApiSettings) -> AsyncGenerator[ApiState, None]:
        """Yields once. The settings last until the stream closes; the port and the key are kept."""
        return self._agent().stream(control.LEASE_API, settings)

    async def shut_down(self) -> None:
        """End this Mac's agent, and with it its workers."""
        await self._agent().call(control.SHUT_DOWN, Empty())

    def _agent(self) -> HttpEndpoint:
        contact = self._home.contact()
        if contact is None:
            raise ThunderloomError(_NO_AGENT)
        if contact.origin.release != __version__:
            if find_agent(self._home, contact):
                raise local_mismatch(contact.origin.release)
            raise ThunderloomError(_NO_AGENT)
        url = f"http://127.0.0.1:{contact.port}"
        return HttpEndpoint(self._session, url, _NO_AGENT, token=contact.token)


async def _compact(request: Request) -> Request:
    """A phone's photo is scaled down here, before it crosses any link."""
    return await asyncio.to_thread(compact_request, request) if request.pictures else request
