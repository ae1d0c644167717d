"""The worker's pipes to its agent. The worker exits when they close."""

import ctypes
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import NoReturn

from pydantic import TypeAdapter

from thunderloom.protocol.worker import ProgressHeartbeat, WorkerCommand, WorkerConfig, WorkerEvent

_PR_SET_PDEATHSIG = 1
_HEARTBEAT_INTERVAL_S = 0.5


class AgentPipe:
    def __init__(self) -> None:
        if sys.platform == "linux":  # also ends a worker that is stopped or holds the GIL
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})  # later threads inherit this
        self.before_exit: Callable[[], object] = lambda: None
        self._events = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)  # whatever a library prints goes to the log
        self._commands: SimpleQueue[object] = SimpleQueue()
        self.config = WorkerConfig.model_validate_json(sys.stdin.buffer.readline())
        self.on_close: Callable[[], None] = lambda: None  # when it is asked to end
        self._writing = threading.Lock()
        self._allowed_s: float | None = None
        self._heartbeat_due = threading.Event()
        for work in (self._listen, self._send_heartbeats, self._await_sigterm):
            threading.Thread(target=work, daemon=True).start()

    def post(self, result: object) -> None:
        """Queue another thread's result among the commands, so that it wakes the main thread."""
        self._commands.put(result)

    def next_command(self, timeout_s: float | None = None) -> object | None:
        if timeout_s == 0 and self._commands.empty():  # asked before every step
            return None
        try:
            return self._commands.get(timeout=timeout_s)
        except Empty:
            return None

    def send(self, event: WorkerEvent) -> None:
        with self._writing:
            self._events.write(event.model_dump_json().encode() + b"\n")
            self._events.flush()

    def heartbeat(self, allowed_s: float | None) -> None:
        """Tell the watchdog to expect another call within `allowed_s`. None: the worker is idle."""
        self._allowed_s = allowed_s
        if not self._heartbeat_due.is_set():
            self._heartbeat_due.set()

    def exit(self, status: int) -> NoReturn:
        """MLX's threads may be waiting on a neighbour, and would block a clean exit."""
        try:
            self.before_exit()
        finally:
            os._exit(status)

    def _send_heartbeats(self) -> None:
        """Runs in a thread, since the main one calls `heartbeat` many times and may then block."""
        while self._heartbeat_due.wait():
            self._heartbeat_due.clear()
            self.send(ProgressHeartbeat(allowed_s=self._allowed_s))
            time.sleep(_HEARTBEAT_INTERVAL_S)

    def _listen(self) -> None:
        commands: TypeAdapter[WorkerCommand] = TypeAdapter(WorkerCommand)
        try:
            for line in sys.stdin.buffer:
                self._commands.put(commands.validate_json(line))
            self.on_close()
        finally:
            self.exit(0)

    def _await_sigterm(self) -> None:
        """macOS sends it at logout. A handler would wait for the main thread, which may block."""
        signal.sigwait({signal.SIGTERM})
        self.exit(128 + signal.SIGTERM)
