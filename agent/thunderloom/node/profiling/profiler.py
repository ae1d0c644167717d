"""Profiles this node: from the cache, or as soon as the machine is idle."""

import asyncio
import os
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.profile import Profile, ProfileTimings, ProfileUpdate
from thunderloom.domain.speed import NodeSpeed
from thunderloom.domain.status import Status
from thunderloom.node.changes import ChangeNotifier
from thunderloom.node.machine import Machine
from thunderloom.node.profiling.process import profiling_lock, run_profiler
from thunderloom.node.profiling.store import ComputeSetup, ProfileKey, ProfileStore
from thunderloom.planner.prediction.profiled_speed import speed_from_profile
from thunderloom.protocol.home import Home
from thunderloom.protocol.profiling import NodeProfileRequest, ProfilerInput

_IDLE_WAIT_S = 30.0  # for replies to end
_POLL_S = 0.1


class Profiler:
    def __init__(
        self, home: Home, machine: Machine, status: Callable[[], Status], changes: ChangeNotifier
    ) -> None:
        self._machine = machine
        self._status = status
        self._changes = changes
        self._store = ProfileStore(home.profiles)
        self._log = home.logs / "profiler.log"

    @property
    def speeds(self) -> dict[str, NodeSpeed]:
        return self._store.speeds(self._rig())

    async def profile(self, order: NodeProfileRequest) -> AsyncGenerator[ProfileUpdate, None]:
        node, subject = order.node, self._subject(order)
        if not order.again and (cached := self._store.find(subject)):
            self._save(subject, cached)  # as the latest, which predictions use
            yield ProfileUpdate(node=node, profile=cached, cached=True)
            return
        with profiling_lock() as take_turn:
            if not take_turn():
                yield ProfileUpdate(node=node, doing="Waiting for another profile")
                while not take_turn():  # noqa: ASYNC110
                    await asyncio.sleep(_POLL_S)
            if not self._status().is_idle:
                yield ProfileUpdate(node=node, doing="Waiting for its model to be idle")
                await self._changes.until(lambda: self._status().is_idle, _IDLE_WAIT_S)
            self._require_idle()
            yield ProfileUpdate(node=node, doing="Starting", fraction=0)
            async with aclosing(run_profiler(self._brief(order), self._log)) as lines:
                async for line in lines:
                    self._require_idle()
                    if line.timings is None:
                        yield ProfileUpdate(node=node, doing=line.doing, fraction=line.fraction)
                    else:
                        self._save(subject, profile := _profile_of(order, line.timings))
                        yield ProfileUpdate(node=node, profile=profile)

    def _save(self, subject: ProfileKey, profile: Profile) -> None:
        self._store.save(subject, profile)
        self._changes.notify()

    def _require_idle(self) -> None:
        if not self._status().is_idle:
            cause = "A model is loading or answering, which would spoil the timings."
            raise ThunderloomError.of("busy", cause, "Profile again when it is idle.")

    def _brief(self, order: NodeProfileRequest) -> ProfilerInput:
        free_bytes = self._status().this_mac.free_bytes()
        if (available_bytes := self._machine.load.available_bytes) is not None:
            free_bytes = min(free_bytes, available_bytes)
        return ProfilerInput(
            order=order, device=self._machine.settings.device, free_bytes=free_bytes
        )

    def _rig(self) -> ComputeSetup:
        hardware, pin = self._machine.hardware, self._machine.settings.device
        return ComputeSetup(
            chip=hardware.chip,
            device=hardware.device.device if pin == "auto" and hardware.device else pin,
            blas_threads=os.environ.get("OPENBLAS_NUM_THREADS"),
            versions=self._machine.versions,
        )

    def _subject(self, order: NodeProfileRequest) -> ProfileKey:
        rig = self._rig()
        return ProfileKey(
            rig=rig,
            fingerprint=order.spec.fingerprint,
            dtype="float32" if rig.device == "cpu" and order.float32_fits else order.spec.dtype,
            context_tokens=order.context_tokens,
        )


def _profile_of(order: NodeProfileRequest, timings: ProfileTimings) -> Profile:
    return Profile(
        fingerprint=order.spec.fingerprint,
        measured_s=time.time(),
        timings=timings,
        speed=speed_from_profile(order.spec, timings),
    )
