"""Running the agent as a launchd daemon, on a Mac with no screen.

A daemon needs no login, and is exempt from Local Network privacy (Apple's TN3179). An agent that
was started over SSH can lose its own exemption when that session ends.
"""

import getpass
import os
import plistlib
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Self

from thunderloom.domain.problem import ThunderloomError
from thunderloom.launch.agent_process import agent_command
from thunderloom.launch.app_location import require_permanent_location
from thunderloom.launch.end_agent import end_agent
from thunderloom.node.system import run_tool
from thunderloom.protocol.bundle import IDENTIFIER, Bundle
from thunderloom.protocol.home import HEADLESS_VARIABLE, HOME_VARIABLE, HOST_VARIABLE, Home

_LABEL = f"{IDENTIFIER}.agent"
_LAUNCHCTL = "/bin/launchctl"
_EXIT_TIMEOUT_S = 60  # for workers to release their memory


def run_with_sudo(*command: str) -> None:
    """sudo asks for the password on the terminal itself."""
    if subprocess.run(["/usr/bin/sudo", *command], check=False).returncode:
        fix = "Run this command again in a terminal, as an administrator."
        raise ThunderloomError.of("denied", f"`sudo {shlex.join(command)}` failed.", fix)


class LaunchDaemon:
    def __init__(
        self,
        folder: Path,
        home: Home,
        run: Callable[..., str] = run_tool,
        sudo: Callable[..., None] = run_with_sudo,
    ) -> None:
        self._path = folder / f"{_LABEL}.plist"
        self._home = home
        self._run = run
        self._sudo = sudo

    @classmethod
    def on_this_mac(cls, home: Home) -> Self:
        if sys.platform != "darwin":
            fix = "Have your service manager run `thunderloom agent`."
            raise ThunderloomError.of("input", "Only macOS has launchd.", fix)
        if os.geteuid() == 0:
            cause = "The agent must run as you, and not as root."
            raise ThunderloomError.of("input", cause, "Run this command without sudo.")
        return cls(Path("/Library/LaunchDaemons"), home)

    @property
    def is_on(self) -> bool:
        return self._path.is_file() and self._is_loaded()

    async def turn_on(self) -> None:
        require_permanent_location(Bundle.running())
        self._home.create()
        with tempfile.NamedTemporaryFile(suffix=".plist") as draft:
            plistlib.dump(self._job(), draft)
            draft.flush()
            # launchd skips a file that anyone but root can change.
            owner = "-o", "root", "-g", "wheel", "-m", "644"
            self._sudo("/usr/bin/install", *owner, draft.name, str(self._path))
        if contact := self._home.contact():
            await end_agent(self._home, contact, after_replies=True)
        self._unload()
        self._sudo(_LAUNCHCTL, "bootstrap", "system", str(self._path))

    def turn_off(self) -> None:
        self._unload()
        if self._path.exists():
            self._sudo("/bin/rm", str(self._path))

    def _job(self) -> dict[str, object]:
        variables = {HOME_VARIABLE: str(self._home.path.absolute()), HEADLESS_VARIABLE: "1"}
        if host := os.environ.get(HOST_VARIABLE):
            variables[HOST_VARIABLE] = host
        bundle = Bundle.running()
        return {
            "Label": _LABEL,
            "ProgramArguments": [str(bundle.launcher), "agent"] if bundle else agent_command(()),
            "UserName": getpass.getuser(),
            "EnvironmentVariables": variables,
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},  # so `agent --stop` holds until a restart
            "ProcessType": "Interactive",  # or launchd throttles it
            "ExitTimeOut": _EXIT_TIMEOUT_S,
        }

    def _is_loaded(self) -> bool:
        return bool(self._run(_LAUNCHCTL, "print", f"system/{_LABEL}"))

    def _unload(self) -> None:
        if self._is_loaded():
            self._sudo(_LAUNCHCTL, "bootout", f"system/{_LABEL}")
