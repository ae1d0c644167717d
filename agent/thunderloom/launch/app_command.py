"""The command that opens this copy of the app."""

import sys

from thunderloom.protocol.bundle import Bundle


def app_command(
    bundle: Bundle | None, *, background: bool, platform: str = sys.platform
) -> list[str]:
    """Through `open`, macOS knows the process as the app, with the app's network permission."""
    flags = ["--background"] * background
    if bundle and platform == "darwin":
        return [
            "/usr/bin/open",
            "-n",
            *["-g"] * background,
            "-a",
            str(bundle.path),
            "--args",
            *flags,
        ]
    return [sys.executable, "-P", "-m", "thunderloom", *flags]
