"""Tries each config in a folder, and exits with 1 if any fails or too few run."""

import argparse
import asyncio
import json
import os
import sys
import tempfile
from collections import Counter
from contextlib import AsyncExitStack
from pathlib import Path

import tests.conftest  # noqa: F401  # before MLX: keeps to loopback and the CPU, and loads OpenBLAS
from tests.real_configs.release import format_of, write_release
from tests.real_configs.shrink import shrunk
from tests.real_configs.trial import Outcome, trial
from thunderloom.launch.local_nodes import local_nodes
from thunderloom.protocol.client import Client
from thunderloom.protocol.home import Home

LEAST_RUNNING = 0.85  # of the configs that are not in NVIDIA's own format


async def try_all(paths, scratch, client):
    """Yields names, formats and outcomes. Sizes of one model that shrink alike are run once."""
    outcomes = {}
    for path in paths:
        name, config = path.stem.removesuffix("_config"), shrunk(json.loads(path.read_bytes()))
        number_format = format_of(name, config)
        key = json.dumps([config, number_format], sort_keys=True)
        if key not in outcomes:
            try:
                folder = write_release(scratch / name, config, number_format)
                outcomes[key] = await trial(folder, client)
            except Exception as error:
                outcomes[key] = Outcome("failed", f"{type(error).__name__}: {error}")
        yield name, number_format, outcomes[key]


async def main(paths, is_quick):
    counts, nvidia = Counter(), Counter()
    async with AsyncExitStack() as stack:
        scratch, client = Path(stack.enter_context(tempfile.TemporaryDirectory())), None
        os.environ["THUNDERLOOM_HOME"] = str(scratch / "home")
        if not is_quick:
            home = Home(scratch / "cluster")
            await stack.enter_async_context(local_nodes(home, 2))
            client = await stack.enter_async_context(Client(home))
        async for name, number_format, (status, detail) in try_all(paths, scratch, client):
            print(f"{status:8}{name} ({number_format}): {detail}", flush=True)
            (nvidia if number_format == "nvfp4" else counts)[status] += 1
    print(f"{counts['ran']} of {counts.total()} ran: {dict(counts)}. NVFP4: {dict(nvidia)}.")
    return counts["failed"] or nvidia["failed"] or counts["ran"] < LEAST_RUNNING * counts.total()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds a JSON file for each model's config")
    parser.add_argument("--only", default="*", help="a glob for the files' names")
    parser.add_argument("--quick", action="store_true", help="run each whole, without the nodes")
    options = parser.parse_args()
    paths = sorted(options.folder.glob(f"{options.only}.json"))
    if not paths:
        parser.error(f"{options.folder} has no file named {options.only}.json")
    sys.exit(bool(asyncio.run(main(paths, options.quick))))
