"""One end of a timed all-reduce: a short-lived process, since an agent never imports MLX."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from subprocess import DEVNULL, PIPE

from thunderloom.node.installation import python_command
from thunderloom.protocol.worker import AllReduceProbeConfig

_TIMEOUT_S = 30.0


class AllReduceProbe:
    def __init__(self, process: asyncio.subprocess.Process, host: str, port: int) -> None:
        self._process = process
        self.port = port
        self.address = f"{host}:{port}"

    async def run(self, config: AllReduceProbeConfig) -> float:
        """Returns the milliseconds that one all-reduce takes."""
        output = self._process.communicate(config.model_dump_json().encode() + b"\n")
        return _number((await asyncio.wait_for(output, _TIMEOUT_S))[0])


@asynccontextmanager
async def all_reduce_probe(host: str) -> AsyncIterator[AllReduceProbe]:
    """Start a probe process that reserves a port on `host`. Every failure is an `OSError`."""
    process = await asyncio.create_subprocess_exec(
        *python_command("thunderloom.engine.all_reduce_probe", host),
        stdin=PIPE,
        stdout=PIPE,
        stderr=DEVNULL,
    )
    assert process.stdout
    try:
        port = _number(await asyncio.wait_for(process.stdout.readline(), _TIMEOUT_S))
        yield AllReduceProbe(process, host, int(port))
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


def _number(line: bytes) -> float:
    try:
        return float(line)
    except ValueError:
        raise OSError("the all-reduce probe exited without a result") from None
