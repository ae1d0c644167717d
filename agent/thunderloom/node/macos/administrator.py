"""Running commands as root, once a person has answered macOS's own prompt on this Mac."""

import asyncio
import shlex
from collections.abc import Sequence
from contextlib import suppress

from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.setup import Argv

OSASCRIPT = "/usr/bin/osascript"

_ANSWER_S = 300
_CANCELLED = "(-128)"
# The commands travel as an argument, so nothing of them is ever read as AppleScript.
_SCRIPT = """on run argv
do shell script (item 1 of argv) with prompt (item 2 of argv) with administrator privileges
end run"""
_PROMPT = "Thunderloom wants to run the commands that it has just shown you."


async def run_as_administrator(commands: Sequence[Argv], osascript: str = OSASCRIPT) -> None:
    """Stops at the first command that fails. Cancelling the task dismisses the prompt."""
    line = " && ".join(map(shlex.join, commands))
    try:
        process = await asyncio.create_subprocess_exec(
            *(osascript, "-e", _SCRIPT, line, _PROMPT),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.PIPE,
        )
    except OSError as error:
        raise _failure(f"macOS's administrator prompt cannot be shown: {error.strerror}") from error
    try:
        _, errors = await asyncio.wait_for(process.communicate(), _ANSWER_S)
    except TimeoutError as error:
        raise _failure("Nobody answered macOS's administrator prompt") from error
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
    stderr = errors.decode(errors="replace").strip()
    if stderr.endswith(_CANCELLED):
        raise ThunderloomError.of("denied", "The prompt was cancelled.", "Nothing was changed.")
    if process.returncode:
        raise _failure(f"macOS refused: {stderr.rpartition('execution error: ')[2]}")


def _failure(cause: str) -> ThunderloomError:
    fix = "Try again at this Mac's own screen, or run the commands in Terminal."
    return ThunderloomError.of("input", f"{cause.rstrip('.')}.", fix)
