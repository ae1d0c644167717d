"""One worker process: its pipes, its log and its exit."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import Self, TypeVar

from pydantic import TypeAdapter

from thunderloom.domain.base import Frozen
from thunderloom.domain.problem import Problem
from thunderloom.domain.units import GB
from thunderloom.node.installation import python_command
from thunderloom.protocol.route import MAX_MESSAGE_BYTES
from thunderloom.protocol.worker import Failed, WorkerConfig, WorkerEvent

_EXIT_TIMEOUT_S = 2.0
_RELEASE_S_PER_GB = 0.05  # wiring is reported to take 0.02 s
_EVENTS: TypeAdapter[WorkerEvent] = TypeAdapter(WorkerEvent)
_Event = TypeVar("_Event")
_OFFLINE = {"HF_HUB_OFFLINE": "1", "TOKENIZERS_PARALLELISM": "false"}


def worker_environment(config: WorkerConfig) -> dict[str, str]:
    """macOS unwires an idle GPU's memory within seconds, unless MLX keeps asking for it."""
    residency = {"MLX_METAL_RESIDENCY_REFRESH_INTERVAL_MS": "1000"} if config.wired_memory else {}
    fast_sync = {"MLX_METAL_FAST_SYNCH": str(int(config.fast_sync))}
    return residency | dict(os.environ) | _OFFLINE | fast_sync


class WorkerProcess:
    def __init__(self, process: asyncio.subprocess.Process, node: str) -> None:
        assert process.stdin
        assert process.stdout
        self._process, self._input, self._output = process, process.stdin, process.stdout
        self._node = node
        self._neighbours = ""  # in its ring, if it has one
        self.pid = process.pid

    @classmethod
    async def start(cls, config: WorkerConfig, log: Path) -> Self:
        worker = await cls.spawn(
            "thunderloom.engine", config.assignment.node, log, worker_environment(config)
        )
        worker._neighbours = config.assignment.neighbours
        worker.send(config)
        return worker

    @classmethod
    async def spawn(
        cls, module: str, node: str, log: Path, environment: dict[str, str] | None = None
    ) -> Self:
        with log.open("ab") as errors:
            process = await asyncio.create_subprocess_exec(
                *python_command(module),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=errors,
                env=environment or os.environ | _OFFLINE,
                limit=MAX_MESSAGE_BYTES,
                start_new_session=True,  # Ctrl-C is for the agent, which then ends its workers
            )
        return cls(process, node)

    def send(self, message: Frozen) -> None:
        if not self._input.is_closing():
            self._input.write(message.model_dump_json().encode() + b"\n")

    def events(self) -> AsyncIterator[WorkerEvent]:
        return self.read(_EVENTS)

    async def read(self, events: TypeAdapter[_Event]) -> AsyncIterator[_Event | Failed]:
        """The last event is always `Failed`, since a healthy worker never exits by itself."""
        async for line in self._output:
            if not line.endswith(b"\n"):
                break
            event = events.validate_json(line)
            yield event
            if isinstance(event, Failed):
                return
        yield _explain_exit(self._node, self._neighbours, await self._process.wait())

    async def end(self, held_bytes: int) -> None:
        """Close its input before killing it, since a killed worker can leave memory wired."""
        self._input.close()
        timeout_s = _EXIT_TIMEOUT_S + _RELEASE_S_PER_GB * held_bytes / GB
        try:
            await asyncio.wait_for(self._process.wait(), timeout_s)
        except TimeoutError:
            with suppress(ProcessLookupError):
                self._process.kill()
            await self._process.communicate()


def _explain_exit(node: str, neighbours: str, status: int) -> Failed:
    if status == -signal.SIGALRM:
        cause = f"{node} timed out on its link to {neighbours}."
        fix = "Check that no firewall blocks connections between the Macs."
    elif status == -signal.SIGKILL:
        cause = f"The worker on {node} was killed, by a person or for lack of memory."
        fix = "If memory was short, close other apps or move layers off it."
    else:
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        cause = f"The worker on {node} ended unexpectedly ({how})."
        fix = "If it happens again, report it with the diagnostics."
    problem = Problem(code="worker", cause=cause, fix=fix, node=node)
    # MLX can abort a worker whose neighbour has gone.
    return Failed(problem=problem, is_secondary=-status in (signal.SIGALRM, signal.SIGABRT))
