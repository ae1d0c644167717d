"""Detecting that an update has replaced the running Thunderloom.app."""

import asyncio
import os
import re
from contextlib import suppress
from pathlib import Path

from thunderloom import __version__
from thunderloom.node.installation import BUILD_AT_START, BUNDLE
from thunderloom.node.system import run_tool
from thunderloom.protocol.bundle import Bundle
from thunderloom.protocol.home import Origin

_POLL_INTERVAL_S = 2.0
_IMPORT_TIMEOUT_S = 60.0
_USER_APPROVED = 0x40  # QTN_FLAG_USER_APPROVED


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


async def await_replacement(origin: Origin, *, may_prompt: bool = False) -> bool:
    """Returns True once a new bundle is fully copied and runs, or False if there is no bundle.

    Running a download that nobody has opened raises Gatekeeper's warning, so it is never tried.
    It counts only with `may_prompt`, for a caller that will open it as a person would.
    """
    previous = tried = None
    while origin.bundle:
        bundle = Bundle(Path(origin.bundle))
        await asyncio.sleep(_POLL_INTERVAL_S)
        if (build := await asyncio.to_thread(bundle.build)) in (None, origin.build):
            continue
        copy = build, await asyncio.to_thread(_folder_size, bundle.path)
        is_complete, previous = copy == previous, copy
        if is_complete and await asyncio.to_thread(_is_unapproved_download, bundle):
            if may_prompt:
                return True
        elif is_complete and copy != tried:
            tried = copy
            if await _can_import_agent(bundle):
                return True
    return False


def _is_unapproved_download(bundle: Bundle) -> bool:
    mark = run_tool("/usr/bin/xattr", "-p", "com.apple.quarantine", str(bundle.path))
    flags = re.match(r"([0-9a-f]{4});", mark)
    return flags is not None and not int(flags[1], 16) & _USER_APPROVED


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
