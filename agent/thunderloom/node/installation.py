"""The copy of Thunderloom that this process was started from, and the commands that run its code.

Once an update has replaced the app bundle, a child process would run the new code under the old
agent. So none is started until the agent has restarted.
"""

import sys

from thunderloom.domain.problem import ThunderloomError
from thunderloom.protocol.bundle import Bundle

BUNDLE = Bundle.running()
BUILD_AT_START = BUNDLE.build() if BUNDLE else None


def require_unchanged_bundle() -> None:
    if BUNDLE and BUNDLE.build() != BUILD_AT_START:
        raise ThunderloomError.of(
            "busy",
            "Thunderloom was updated or moved while it was running, and has to restart.",
            "After an update it restarts by itself. If it was moved or downloaded, open it again.",
        )


def python_command(module: str, *arguments: str) -> list[str]:
    """The command that runs one of Thunderloom's modules. Raises if the bundle has changed."""
    require_unchanged_bundle()
    return [sys.executable, "-P", "-m", module, *arguments]
