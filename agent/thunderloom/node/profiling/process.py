"""The profiler process, and the lock that allows only one at a time on this machine."""

import asyncio
import os
import tempfile
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from thunderloom.domain.problem import ThunderloomError
from thunderloom.node.installation import python_command
from thunderloom.node.state_folder.logs import open_new_log
from thunderloom.protocol.profiling import ProfilerInput, ProfilerOutput

_STALL_TIMEOUT_S = 120.0


@contextmanager
def profiling_lock() -> Iterator[Callable[[], bool]]:
    """Yields a function that tries to take this machine's profiling lock, without waiting.

    The lock file is in the temporary folder, because local nodes share no state folder.
    """
    path = Path(tempfile.gettempdir(), f"thunderloom-profiler-{os.getuid()}.lock")
    lock = FileLock(path, blocking=False)

    def try_acquire() -> bool:
        with suppress(Timeout):
            lock.acquire()
        return lock.is_locked

    try:
        yield try_acquire
    finally:
        lock.release(force=True)


async def run_profiler(
    profiler_input: ProfilerInput, log: Path
) -> AsyncGenerator[ProfilerOutput, None]:
    """Yields progress and finally the timings, or raises. Closing it ends the process."""
    with open_new_log(log) as errors:
        process = await asyncio.create_subprocess_exec(
            *python_command("thunderloom.engine.profiling"),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=errors,
            env=os.environ | {"HF_HUB_OFFLINE": "1"},
            start_new_session=True,  # Ctrl-C is for the agent
        )
    assert process.stdin
    assert process.stdout
    try:
        process.stdin.write(profiler_input.model_dump_json().encode() + b"\n")
        while (
            text := await asyncio.wait_for(process.stdout.readline(), _STALL_TIMEOUT_S)
        ).endswith(b"\n"):
            line = ProfilerOutput.model_validate_json(text)
            if line.problem:
                raise ThunderloomError(line.problem)
            yield line
            if line.timings:
                return
        raise ThunderloomError.of("worker", "The profiler ended early.", f"Its log is {log}.")
    except TimeoutError:
        cause = f"The profile made no progress for {_STALL_TIMEOUT_S:.0f} seconds."
        raise ThunderloomError.of("worker", cause, "Close busy apps, and try again.") from None
    finally:
        process.stdin.close()
        with suppress(ProcessLookupError):
            process.terminate()
        await process.wait()
