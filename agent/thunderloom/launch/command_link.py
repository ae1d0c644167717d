"""Putting `thunderloom` on the PATH, as a link that follows the app through upgrades."""

import os
import shlex
import sys
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.setup import Argv
from thunderloom.launch.app_location import require_permanent_location
from thunderloom.node.macos.administrator import run_as_administrator
from thunderloom.protocol.bundle import Bundle, command_path

_NAME = "thunderloom"


@dataclass(frozen=True)
class CommandLink:
    path: Path
    target: Path

    @classmethod
    def in_folder(cls, folder: Path | None = None) -> Self:
        usual = Path("/usr/local/bin") if sys.platform == "darwin" else Path.home() / ".local/bin"
        return cls((folder or usual).absolute() / _NAME, command_path())

    @property
    def is_installed(self) -> bool:
        return self.path.exists() and self.path.samefile(self.target)

    @property
    def needs_administrator(self) -> bool:
        nearest = next(folder for folder in self.path.parents if os.path.lexists(folder))
        return not os.access(nearest, os.W_OK)

    @property
    def commands(self) -> tuple[Argv, ...]:
        folder, link = str(self.path.parent), str(self.path)
        return ("/bin/mkdir", "-p", folder), ("/bin/ln", "-sfn", str(self.target), link)

    def check(self) -> None:
        """Raises if the link cannot be made. Only a link to another Thunderloom is replaced."""
        require_permanent_location(Bundle.running())
        if not self.target.exists():
            cause = f"This copy of Thunderloom has no command at {self.target}."
            raise ThunderloomError.of("input", cause, "Install it again.")
        is_ours = self.path.is_symlink() and self.path.readlink().name.lower() == _NAME
        if os.path.lexists(self.path) and not is_ours and not self.is_installed:
            cause = f"Something else is at {self.path}."
            raise ThunderloomError.of("input", cause, "Move it away, and try again.")

    def install(self) -> None:
        """Create the link without administrator rights."""
        self.check()
        if self.is_installed:
            return
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.unlink(missing_ok=True)
            self.path.symlink_to(self.target)
        except OSError as error:
            cause = f"{self.path} cannot be written: {error.strerror}."
            lines = " && ".join(f"sudo {shlex.join(command)}" for command in self.commands)
            raise ThunderloomError.of("input", cause, f"In a terminal, run: {lines}") from error

    async def install_as_administrator(
        self, run: Callable[[Sequence[Argv]], Awaitable[None]] = run_as_administrator
    ) -> None:
        self.check()
        await run(self.commands)
