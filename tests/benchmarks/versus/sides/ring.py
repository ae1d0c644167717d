"""mlx-lm's processes: one per rank, on loopback, with the BLAS that our workers load."""

import asyncio
import json
import os
import sys
import tempfile
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from socket import socket

_ROOT = Path(__file__).parents[4]
_MAX_LINE_BYTES = 1 << 24
_RUN_MODULE = """
import runpy, sys
from thunderloom.engine.patches.openblas import load_openblas
load_openblas()
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        held = [stack.enter_context(socket()) for _ in range(count)]
        for each in held:
            each.bind(("127.0.0.1", 0))
        return [each.getsockname()[1] for each in held]


@asynccontextmanager
async def ring(size: int, module: str, *arguments: object) -> AsyncIterator[list[Process]]:
    """Runs `python -m module` on every rank. What they log is shown only with a failure."""
    command = [sys.executable, "-c", _RUN_MODULE, module, *map(str, arguments)]
    with tempfile.NamedTemporaryFile("w") as hosts, tempfile.TemporaryFile("a+") as log:
        json.dump([[f"127.0.0.1:{port}"] for port in free_ports(size)], hosts)
        hosts.flush()
        options = {"stdin": PIPE, "stdout": PIPE, "stderr": log, "limit": _MAX_LINE_BYTES}
        ranks = []
        try:
            for rank in range(size):
                place = {"MLX_RANK": str(rank), "MLX_HOSTFILE": hosts.name} if size > 1 else {}
                env = os.environ | place | {"HF_HUB_OFFLINE": "1"}
                process = await asyncio.create_subprocess_exec(
                    *command, cwd=_ROOT, env=env, **options
                )
                ranks.append(process)
            yield ranks
        except Exception as error:
            log.seek(0)
            error.add_note(f"mlx-lm's log ends:\n{log.read()[-2000:]}")
            raise
        finally:
            for process in ranks:
                with suppress(ProcessLookupError):
                    process.kill()
            await asyncio.gather(*(process.communicate() for process in ranks))
