"""Whether this process runs from Thunderloom.app, and where the parts of that bundle are.

One launcher serves every process. As `Bundle.launcher` it is the `thunderloom` command. Through
the link `Bundle.interpreter`, which is `sys.executable` in a bundle, it is a plain Python.
"""

import plistlib
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from xml.parsers.expat import ExpatError

IDENTIFIER = "app.thunderloom.Thunderloom"
BUILD_KEY = "ThunderloomBuild"  # in Info.plist


@dataclass(frozen=True)
class Bundle:
    """The layout, which is the same on Linux so that it can be tested there."""

    path: Path  # the .app folder

    @classmethod
    def running(cls) -> Self | None:
        """The bundle that this process runs from. None for a clone or an installed wheel."""
        prefix = Path(sys.prefix)
        bundle = cls(prefix.parent.parent.parent)
        return bundle if prefix == bundle.python else None

    @property
    def info_file(self) -> Path:
        return self.path / "Contents" / "Info.plist"

    @property
    def launcher(self) -> Path:
        return self.path / "Contents" / "MacOS" / "Thunderloom"

    @property
    def resources(self) -> Path:
        return self.path / "Contents" / "Resources"

    @property
    def licences(self) -> Path:
        return self.resources / "Third-Party Licences.txt"

    @property
    def python(self) -> Path:
        return self.resources / "python"

    @property
    def interpreter(self) -> Path:
        return self.python / "bin" / "python3"

    def build(self) -> str | None:
        """The build id now on disk, which an update changes. None if it is unreadable."""
        try:
            return str(plistlib.loads(self.info_file.read_bytes())[BUILD_KEY])
        except (OSError, ValueError, KeyError, ExpatError):
            return None


def command_path() -> Path:
    """The executable that acts as `thunderloom`. A link to it works as well."""
    if bundle := Bundle.running():
        return bundle.launcher
    schemes = sysconfig.get_default_scheme(), sysconfig.get_preferred_scheme("user")
    scripts = [Path(sysconfig.get_path("scripts", scheme), "thunderloom") for scheme in schemes]
    return next(filter(Path.exists, scripts), scripts[0])
