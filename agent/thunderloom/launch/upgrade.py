"""Noticing that another Thunderloom.app has taken the place of the one that is running."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

from thunderloom import __version__
from thunderloom.launch.bundle import Bundle
from thunderloom.node.installation import BUILD_AT_START, BUNDLE
from thunderloom.protocol.home import Origin

_POLL_S = 2.0
_TRIAL_S = 60.0


def own_origin() -> Origin:
    """The copy that this process was started from, even if that has been replaced since."""
    path = str(BUNDLE.path) if BUNDLE else None
    return Origin(release=__version__, bundle=path, build=BUILD_AT_START)


def is_outdated(origin: Origin) -> bool:
    """Whether an agent from there should give way to one from this copy of Thunderloom."""
    bundle = Bundle(Path(origin.bundle)) if origin.bundle else None
    if bundle and bundle.build() != origin.build:  # replaced, moved or deleted
        return True
    return origin.release != __version__ and not (bundle and bundle == Bundle.running())


async def await_replacement(origin: Origin) -> bool:
    """True once a new bundle is whole and starts. False at once, if `origin` is no bundle."""
    previous = None
    while origin.bundle:
        bundle = Bundle(Path(origin.bundle))
        await asyncio.sleep(_POLL_S)
        if await asyncio.to_thread(bundle.build) not in (None, origin.build):
            extent = await asyncio.to_thread(_extent, bundle.path)
            if extent == previous and await _starts(bundle):
                return True
            previous = extent
    return False


def _extent(folder: Path) -> tuple[int, int]:
    """Files and bytes, which grow for as long as the Finder copies."""
    sizes = []
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                sizes.append(Path(parent, name).lstat().st_size)
    return len(sizes), sum(sizes)


async def _starts(bundle: Bundle) -> bool:
    quiet = asyncio.subprocess.DEVNULL
    try:
        trial = await asyncio.create_subprocess_exec(
            *(bundle.interpreter, "-P", "-c", "import thunderloom.cli.agent"),
            stdin=quiet,
            stdout=quiet,
            stderr=quiet,
        )
    except OSError:
        return False
    try:
        return await asyncio.wait_for(trial.wait(), _TRIAL_S) == 0
    except TimeoutError:
        return False
    finally:
        with suppress(ProcessLookupError):
            trial.kill()
        await trial.wait()
