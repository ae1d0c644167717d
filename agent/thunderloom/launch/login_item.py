"""Starting the app, without its window, when the user logs in."""

import os
import plistlib
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol
from xml.parsers.expat import ExpatError

from thunderloom.domain.problem import ThunderloomError
from thunderloom.launch.app_command import app_command
from thunderloom.launch.app_location import require_permanent_location
from thunderloom.node.system import run_tool
from thunderloom.protocol.bundle import IDENTIFIER, Bundle
from thunderloom.protocol.home import HOME_VARIABLE, HOST_VARIABLE
from thunderloom.protocol.stored import write_atomically

_LABEL = f"{IDENTIFIER}.login"
_LAUNCHCTL = "/bin/launchctl"
_LOGIN_WINDOW = "/Library/Preferences/com.apple.loginwindow"
_NEEDS_LOGIN = "Thunderloom starts only once you are logged in."
_USE_DAEMON = "run `thunderloom daemon on` instead"


@dataclass(frozen=True)
class LoginState:
    is_on: bool
    advice: str  # for a Mac with no screen


class LoginItem(Protocol):
    """Each call may block on the system's tools."""

    def read(self) -> LoginState: ...

    def turn_on(self) -> None: ...

    def turn_off(self) -> None: ...


def this_login_item() -> LoginItem:
    if sys.platform == "darwin":
        return LaunchAgent(Path.home() / "Library" / "LaunchAgents", Bundle.running())
    settings = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    return Autostart(settings / "autostart")


class LaunchAgent:
    """The login item on macOS. It needs only a plist file, so it can be set up over SSH."""

    def __init__(
        self, folder: Path, bundle: Bundle | None, run: Callable[..., str] = run_tool
    ) -> None:
        self._path = folder / f"{_LABEL}.plist"
        self._bundle = bundle
        self._open = app_command(bundle, background=True, platform="darwin")
        # Without a Team ID, Login Items names a job after its program, which would be "open".
        self._command = [str(bundle.launcher), "login", "--now"] if bundle else self._open
        self._run = run
        self._domain = f"gui/{os.getuid()}"

    def read(self) -> LoginState:
        return LoginState(self._opens_this_copy() and not self._is_disabled(), self._advice())

    def turn_on(self) -> None:
        require_permanent_location(self._bundle)
        job = {
            "Label": _LABEL,
            "ProgramArguments": self._command,
            "EnvironmentVariables": _variables(),
            "RunAtLoad": True,
            "LimitLoadToSessionType": "Aqua",
            "ProcessType": "Interactive",  # or launchd throttles it
            "AbandonProcessGroup": True,
            "AssociatedBundleIdentifiers": [IDENTIFIER],  # honoured only with a Team ID
        }
        _write(self._path, plistlib.dumps(job))
        self._run(_LAUNCHCTL, "enable", f"{self._domain}/{_LABEL}")
        if self._is_disabled():
            fix = "Allow it in System Settings > General > Login Items & Extensions."
            raise ThunderloomError.of("denied", "macOS keeps Thunderloom from starting.", fix)

    def turn_off(self) -> None:
        _remove(self._path)

    def _opens_this_copy(self) -> bool:
        try:
            job = plistlib.loads(self._path.read_bytes())
            return bool(job["ProgramArguments"] in (self._command, self._open))
        except (OSError, ValueError, LookupError, TypeError, ExpatError):
            return False

    def _is_disabled(self) -> bool:
        listing = self._run(_LAUNCHCTL, "print-disabled", self._domain)
        return bool(re.search(rf'"{re.escape(_LABEL)}" => (disabled|true)', listing))

    def _advice(self) -> str:
        user = self._run("/usr/bin/defaults", "read", _LOGIN_WINDOW, "autoLoginUser").strip()
        if user and user == self._run("/usr/bin/id", "-un").strip():
            return "This Mac logs you in by itself, so it needs no screen after a restart."
        if self._run("/usr/bin/fdesetup", "isactive").strip() == "true":
            steps = f"turn off FileVault and then {_USE_DAEMON}"
            return f"{_NEEDS_LOGIN} For a Mac with no screen, {steps}."
        return f"{_NEEDS_LOGIN} For a Mac with no screen, {_USE_DAEMON}."


class Autostart:
    """The login item on a Linux desktop."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / f"{IDENTIFIER}.desktop"

    def read(self) -> LoginState:
        advice = f"{_NEEDS_LOGIN} For a computer with no screen, also turn on automatic login."
        return LoginState(self._path.is_file(), advice)

    def turn_on(self) -> None:
        settings = [f"{name}={value}" for name, value in _variables().items()]
        line = " ".join(
            map(_quote_desktop_argument, ["env", *settings, *app_command(None, background=True)])
        )
        entry = f"[Desktop Entry]\nType=Application\nName=Thunderloom\nExec={line}\n"
        _write(self._path, entry.encode())

    def turn_off(self) -> None:
        _remove(self._path)


def _variables() -> dict[str, str]:
    """The environment variables to store, since no shell sets them at login."""
    chosen = {name: value for name in (HOME_VARIABLE, HOST_VARIABLE) if (value := os.getenv(name))}
    if HOME_VARIABLE in chosen:
        chosen[HOME_VARIABLE] = str(Path(chosen[HOME_VARIABLE]).expanduser().absolute())
    return chosen


def _quote_desktop_argument(argument: str) -> str:
    """Escape twice, since a desktop entry is unescaped as a string and then as a command line."""
    quoted = re.sub(r'(["`$\\])', r"\\\1", argument)
    return '"' + quoted.replace("\\", "\\\\").replace("\n", "\\n").replace("%", "%%") + '"'


def _write(path: Path, content: bytes) -> None:
    with _explain_os_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)
        path.chmod(0o644)  # launchd skips a file that others can change


def _remove(path: Path) -> None:
    with _explain_os_errors(path):
        path.unlink(missing_ok=True)


@contextmanager
def _explain_os_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"{path} cannot be changed: {error.strerror}."
        raise ThunderloomError.of("input", cause, "Check that its folder is yours.") from error
