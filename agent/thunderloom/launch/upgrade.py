"""Detecting that an update has replaced the running Thunderloom.app."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

from thunderloom import __version__
from thunderloom.node.installation import BUILD_AT_START, BUNDLE
from thunderloom.protocol.bundle import Bundle
from thunderloom.protocol.home import Origin

_POLL_INTERVAL_S = 2.0
_IMPORT_TIMEOUT_S = 60.0


def own_origin() -> Origin:
    """The copy that this process was started from, even if that has been replaced since."""
    path = str(BUNDLE.path) if BUNDLE else None
    return Origin(release=__version__, bundle=path, build=BUILD_AT_START)


def is_outdated(origin: Origin) -> bool:
    """Whether an agent from `origin` should be replaced by one from this copy of Thunderloom."""
    bundle = Bundle(Path(origin.bundle)) if origin.bundle else None
    if bundle and bundle.build() != origin.build:  # replaced, moved or deleted
        return True
    return origin.release != __version__ and not (bundle and bundle == Bundle.running())


async def await_replacement(origin: Origin) -> bool:
    """Returns True once a new bundle is fully copied and runs, or False if there is no bundle."""
    previous = None
    while origin.bundle:
        bundle = Bundle(Path(origin.bundle))
        await asyncio.sleep(_POLL_INTERVAL_S)
        if await asyncio.to_thread(bundle.build) not in (None, origin.build):
            size = await asyncio.to_thread(_folder_size, bundle.path)
            if size == previous and await _can_import_agent(bundle):
                return True
            previous = size
    return False


def _folder_size(folder: Path) -> tuple[int, int]:
    """The number of files and their bytes, which grow while the Finder is copying."""
    sizes = []
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                sizes.append(Path(parent, name).lstat().st_size)
    return len(sizes), sum(sizes)


async def _can_import_agent(bundle: Bundle) -> bool:
    quiet = asyncio.subprocess.DEVNULL
    try:
        process = await asyncio.create_subprocess_exec(
            *(bundle.interpreter, "-P", "-c", "import thunderloom.cli.agent"),
            stdin=quiet,
            stdout=quiet,
            stderr=quiet,
        )
    except OSError:
        return False
    try:
        return await asyncio.wait_for(process.wait(), _IMPORT_TIMEOUT_S) == 0
    except TimeoutError:
        return False
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
