"""Profiles a model on several nodes at once, and merges their agents' progress into one stream."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import partial

from thunderloom.cluster.peers import Peers
from thunderloom.domain.deployment import Workload
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.profile import Profile, ProfileRequest, ProfileUpdate
from thunderloom.domain.status import Status
from thunderloom.models.planner_inputs.config_only.describe import describe_with_config
from thunderloom.node.changes import ChangeNotifier
from thunderloom.planner.memory_model.footprint import working_bytes
from thunderloom.protocol.profiling import PROFILE_NODE, NodeProfileRequest

_REPORT_TIMEOUT_S = 3.0  # for another Mac's new speed to appear in this Mac's status


class ClusterProfiler:
    def __init__(self, status: Callable[[], Status], peers: Peers, changes: ChangeNotifier) -> None:
        self._status = status
        self._peers = peers
        self._changes = changes

    async def profile(self, request: ProfileRequest) -> AsyncGenerator[ProfileUpdate, None]:
        status = self._status()
        names = _chosen_nodes(request, status)
        spec, config = await asyncio.to_thread(describe_with_config, request.model, request.bits)
        node_requests = [
            NodeProfileRequest(
                node=name,
                spec=spec,
                config=config,
                context_tokens=request.context_tokens,
                float32_fits=_float32_fits(spec, status),
                again=request.again,
            )
            for name in names
        ]
        updates: asyncio.Queue[ProfileUpdate] = asyncio.Queue(len(node_requests))
        tasks = [asyncio.create_task(self._profile_node(each, updates)) for each in node_requests]
        try:
            unfinished = len(node_requests)
            while unfinished:
                yield (update := await updates.get())
                unfinished -= update.is_last
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def _profile_node(
        self, request: NodeProfileRequest, updates: asyncio.Queue[ProfileUpdate]
    ) -> None:
        try:
            last = await self._forward_progress(request, updates)
        except Exception as error:
            known = (
                error if isinstance(error, ThunderloomError) else ThunderloomError.unexpected(error)
            )
            problem = known.problems[0]
            last = ProfileUpdate(
                node=request.node, problem=problem if problem.node else problem.on(request.node)
            )
        await updates.put(last)

    async def _forward_progress(
        self, request: NodeProfileRequest, updates: asyncio.Queue[ProfileUpdate]
    ) -> ProfileUpdate:
        """Forward progress. Return the result once it is in the status that predictions use."""

        def is_in_status(profile: Profile) -> bool:
            node = self._status().node(request.node)
            return node is None or node.speeds.get(profile.fingerprint) == profile.speed

        async with aclosing(
            self._peers.endpoint_by_name(request.node).stream(PROFILE_NODE, request)
        ) as stream:
            async for update in stream:
                if update.profile:
                    await self._changes.until(
                        partial(is_in_status, update.profile), _REPORT_TIMEOUT_S
                    )
                    return update
                await updates.put(update)
        raise ThunderloomError.of("stopped", "The profile was stopped.", "Profile again.")


def _chosen_nodes(request: ProfileRequest, status: Status) -> list[str]:
    for name in request.nodes:
        if status.node(name) is None:
            fix = f"Choose from {', '.join(node.name for node in status.nodes)}."
            raise ThunderloomError.of("input", f"There is no Mac named {name!r}.", fix)
    return list(dict.fromkeys(request.nodes)) or [node.name for node in status.nodes if node.online]


def _float32_fits(spec: ModelSpec, status: Status) -> bool:
    """Whether the cluster can hold the model in float32, which CPU workers use if it fits."""
    working = working_bytes(spec, Workload.default_for(spec))
    free_bytes = sum(
        max(0, (node.usable_bytes or 0) - working) for node in status.nodes if node.online
    )
    return spec.weight_bytes * spec.float32_growth <= free_bytes
