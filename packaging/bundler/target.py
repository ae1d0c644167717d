"""What a build is for, and where it reads and writes."""

import platform
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from thunderloom import __version__
from thunderloom.protocol.bundle import Bundle

ROOT = Path(__file__).resolve().parents[2]
PACKAGING = ROOT / "packaging"
TOOLS = ROOT / ".tools"
CACHE = TOOLS / "app-cache"
DIST = ROOT / "dist"
PYTHON = "3.12"

Platform = Literal["osx-arm64", "linux-64"]  # as conda-forge names them


class BuildError(Exception):
    """Its message is for the person who runs the build."""


@dataclass(frozen=True)
class Variant:
    name: str
    minimum_os: str
    overrides: tuple[str, ...] = ()  # requirements that replace those in pins.txt


# PySide6 6.12's wheels are tagged for macOS 14, but its bindings were compiled for macOS 26.
MACOS_15 = Variant("macos15", "15.0", tuple((PACKAGING / "macos15-pins.txt").read_text().split()))
MACOS_26 = Variant("macos26", "26.2")  # the first with RDMA
VARIANTS = {variant.name: variant for variant in (MACOS_15, MACOS_26)}


@dataclass(frozen=True)
class Target:
    platform: Platform
    variant: Variant

    @property
    def is_mac(self) -> bool:
        return self.platform == "osx-arm64"

    @property
    def name(self) -> str:
        return self.variant.name if self.is_mac else f"linux-{self.variant.name}"

    @property
    def bundle(self) -> Bundle:
        """The variant that runs on every Mac is the one at the top of dist."""
        folder = DIST if self.name == MACOS_15.name else DIST / self.name
        return Bundle(folder / "Thunderloom.app")

    def package(self, suffix: str) -> Path:
        return DIST / f"Thunderloom-{__version__}-{self.name}{suffix}"


def this_platform() -> Platform:
    match sys.platform, platform.machine():
        case "darwin", "arm64":
            return "osx-arm64"
        case "linux", "x86_64":
            return "linux-64"
        case system, machine:
            raise BuildError(f"Build on Apple silicon or x86-64 Linux, not {system} on {machine}.")


def standard_library(bundle: Bundle) -> Path:
    return bundle.python / "lib" / f"python{PYTHON}"


def site_packages(bundle: Bundle) -> Path:
    return standard_library(bundle) / "site-packages"
