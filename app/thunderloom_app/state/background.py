"""Runs work off the UI thread, and delivers its results to callbacks on the UI thread."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import aclosing
from functools import partial
from threading import Thread
from typing import TypeVar

from PySide6.QtCore import QObject, Qt, QTimer, Signal

from thunderloom.domain.problem import Problem, ThunderloomError

T = TypeVar("T")
Problems = tuple[Problem, ...]
OnProblems = Callable[[Problems], object]

_MAX_QUEUED_ITEMS = 8  # per stream, before it waits for the UI thread
_DELIVERY_BUDGET_S = 0.002  # of callbacks in a row, so that the window can paint during a backlog

_log = logging.getLogger(__name__)


def ignore(_: object) -> None:
    """A no-op callback, for outcomes that show in the next status anyway."""


class BackgroundJob:
    """A handle for cancelling background work. A new one stands for no work."""

    def __init__(self) -> None:
        self.is_detached = False
        self.future: Future[None] | None = None

    def detach(self) -> None:
        """Let the work finish but call no callback, even for a result that is already queued."""
        self.is_detached = True

    def cancel(self) -> None:
        self.detach()
        if self.future:
            self.future.cancel()


class BackgroundRunner(QObject):
    """Owns an asyncio loop on its own thread, and a second thread for disk work."""

    closed = Signal()
    _posted = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self._closed = False
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._disk = ThreadPoolExecutor(1, "disk")  # one thread keeps writes in order
        self._callbacks: deque[Callable[[], object]] = deque()
        self._delivery = QTimer(self, interval=0)
        self._delivery.timeout.connect(self._deliver)
        self._posted.connect(self._receive, Qt.ConnectionType.QueuedConnection)
        self._thread = Thread(target=self._serve, name="background", daemon=True)
        self._thread.start()

    def run(
        self, work: Callable[[], Awaitable[T]], done: Callable[[T], object], failed: OnProblems
    ) -> BackgroundJob:
        job = BackgroundJob()

        async def finish() -> None:
            self._post(job, partial(done, await work()))

        return self._start(job, finish, failed)

    def compute(
        self, work: Callable[[], T], done: Callable[[T], object], failed: OnProblems
    ) -> BackgroundJob:
        return self.run(lambda: asyncio.to_thread(work), done, failed)

    def on_disk(
        self, work: Callable[[], T], done: Callable[[T], object], failed: OnProblems
    ) -> BackgroundJob:
        """Run `work` after all earlier disk work. It completes even if the window closes."""
        if self._closed:
            return BackgroundJob()
        outcome = self._disk.submit(work)
        return self.run(lambda: asyncio.shield(asyncio.wrap_future(outcome)), done, failed)

    def stream(
        self,
        source: Callable[[], AsyncGenerator[T, None]],
        each: Callable[[T], object],
        ended: OnProblems,
    ) -> BackgroundJob:
        """Call `each` for every item and then `ended`, with no problems after a normal end."""
        job = BackgroundJob()

        async def pump() -> None:
            slots = asyncio.Semaphore(_MAX_QUEUED_ITEMS)

            def deliver_item(item: T) -> None:
                self._loop.call_soon_threadsafe(slots.release)
                each(item)

            async with aclosing(source()) as items:
                async for item in items:
                    await slots.acquire()
                    self._post(job, partial(deliver_item, item))
            self._post(job, partial(ended, ()))

        return self._start(job, pump, ended)

    def close(self) -> None:
        """Finish the disk work, then cancel all other work and wait for its cleanup."""
        if not self._closed:
            self._closed = True
            self.closed.emit()
            self._disk.shutdown()
            self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join()

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._closing.wait())

    def _start(
        self,
        job: BackgroundJob,
        work: Callable[[], Coroutine[None, None, None]],
        failed: OnProblems,
    ) -> BackgroundJob:
        async def guarded() -> None:
            try:
                await work()
            except ThunderloomError as error:
                self._post(job, partial(failed, error.problems))
            except Exception as error:
                _log.exception("Background work failed")
                cause = f"Something went wrong inside Thunderloom: {error!r}."
                problem = Problem(code="internal", cause=cause, fix="Try again.")
                self._post(job, partial(failed, (problem,)))

        if not self._closed:
            job.future = asyncio.run_coroutine_threadsafe(guarded(), self._loop)
        return job

    def _post(self, job: BackgroundJob, callback: Callable[[], object]) -> None:
        self._posted.emit(lambda: job.is_detached or callback())

    def _receive(self, callback: Callable[[], object]) -> None:
        self._callbacks.append(callback)
        if not self._delivery.isActive():
            self._delivery.start()

    def _deliver(self) -> None:
        until_s = time.monotonic() + _DELIVERY_BUDGET_S
        while self._callbacks and not self._closed and time.monotonic() < until_s:
            self._callbacks.popleft()()
        if self._closed or not self._callbacks:
            self._delivery.stop()
