"""Compiles launcher.c with Zig, which builds for a Mac on any machine and needs no SDK."""

import os
import sys
from pathlib import Path

from bundler.shell import run
from bundler.target import CACHE, PYTHON, Target
from thunderloom.protocol.bundle import Bundle

SOURCE = Path(__file__).with_suffix(".c")


def build(target: Target, bundle: Bundle, headers: Path) -> None:
    libraries = bundle.python / "lib"
    nearby = os.path.relpath(libraries, bundle.launcher.parent)
    if target.is_mac:
        system = f"aarch64-macos.{target.variant.minimum_os}"
        linking = [f"{libraries}/libpython{PYTHON}.dylib", f"-Wl,-rpath,@executable_path/{nearby}"]
        linking.append("-Wl,-headerpad,0x1000")  # room for the signature's load command
    else:
        system = "x86_64-linux-gnu.2.28"
        linking = [f"{libraries}/libpython{PYTHON}.so", f"-Wl,-rpath,$ORIGIN/{nearby}"]
        # Or Qt would load the system's older one first, and Python would be given that.
        linking += ["-Wl,--no-as-needed", f"{libraries}/libexpat.so.1"]
    bundle.launcher.parent.mkdir(parents=True)
    run(
        *(sys.executable, "-m", "ziglang", "cc", "-target", system, "-Os", "-s", "-Wall"),
        *("-Werror", "-isystem", f"{headers}", "-o", f"{bundle.launcher}"),
        SOURCE,
        *linking,
        environment={f"ZIG_{kind}_CACHE_DIR": str(CACHE / "zig") for kind in ("GLOBAL", "LOCAL")},
    )
    bundle.interpreter.parent.mkdir(parents=True)
    bundle.interpreter.symlink_to(os.path.relpath(bundle.launcher, bundle.interpreter.parent))
