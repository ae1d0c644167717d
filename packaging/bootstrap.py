"""Make `.venv` from the pinned versions, on a machine that has only python3, make and git.

This runs on the system's Python, which is 3.9 on macOS, and uses only the standard library.
"""

from __future__ import annotations

import argparse
import hashlib
import importlib.util
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
TOOLS = ROOT / ".tools"
PINS = ROOT / "packaging" / "pins.txt"
MACOS_15_PINS = ROOT / "packaging" / "macos15-pins.txt"
EXCLUDED = ROOT / "packaging" / "excluded.txt"
UV = "uv==0.13.15"
PYTHONS = ">=3.11,<3.15"

RUN_PACKAGES = [
    "libopenblas0",
    # Qt's wheels expect these from the system.
    "fonts-dejavu-core",
    "libdbus-1-3",
    "libegl1",
    "libfontconfig1",
    "libgl1",
    "libglib2.0-0",
    "libxcb-cursor0",
    "libxcb-icccm4",
    "libxcb-image0",
    "libxcb-keysyms1",
    "libxcb-randr0",
    "libxcb-render-util0",
    "libxcb-shape0",
    "libxcb-xkb1",
    "libxkbcommon-x11-0",
]
TEST_PACKAGES = ["iproute2"]  # network namespaces


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--test", action="store_true", help="also install what the tests need")
    testing = parser.parse_args().test
    if sys.platform == "darwin" and platform.machine() != "arm64":
        sys.exit(
            "MLX needs Apple silicon. On such a Mac, use a terminal that is not under Rosetta."
        )
    install_system_packages(RUN_PACKAGES + (TEST_PACKAGES if testing else []))
    install_environment()


def install_system_packages(wanted: list[str]) -> None:
    if sys.platform != "linux":
        return
    if not shutil.which("dpkg-query"):
        print("This is not Debian. Install OpenBLAS and Qt's X11 libraries yourself.")
        return
    can_make_venv = importlib.util.find_spec("ensurepip") is not None
    missing = sorted(set(wanted) - installed_packages())
    missing += [] if can_make_venv else ["python3-venv"]
    if not missing:
        return
    install = ["apt-get", "install", "-y", "--no-install-recommends", *missing]
    if os.geteuid() == 0:
        os.environ["DEBIAN_FRONTEND"] = "noninteractive"
        run("apt-get", "update", "-qq")
        run(*install)
        return
    command = f"sudo apt-get update && sudo {' '.join(install)}"
    print(f"System packages are missing. Install them with:\n\n    {command}\n")
    if not can_make_venv:
        sys.exit(1)


def installed_packages() -> set[str]:
    """With the names that they provide, since newer releases renamed some libraries."""
    layout = "${db:Status-Status} ${Package} ${Provides}\n"
    rows = subprocess.check_output(["dpkg-query", "-W", "-f", layout], text=True).splitlines()
    return {word.strip(",") for row in rows if row.startswith("installed ") for word in row.split()}


def macos_release() -> str:
    if sys.platform != "darwin":
        return ""
    return subprocess.check_output(["/usr/bin/sw_vers", "-productVersion"], text=True).strip()


def pins_for(macos: str) -> list[str]:
    """PySide6 6.12 installs on macOS 15, but was compiled for 26. `macos` is empty elsewhere."""
    is_old = macos.partition(".")[0] in ("14", "15")
    overrides = MACOS_15_PINS.read_text().split() if is_old else []
    replaced = tuple(pin.partition("==")[0] + "==" for pin in overrides)
    return [
        pin for pin in PINS.read_text().splitlines() if not pin.startswith(replaced)
    ] + overrides


def install_environment() -> None:
    pins = "\n".join(pins_for(macos_release()))
    recipe = Path(__file__), EXCLUDED, ROOT / "pyproject.toml"
    inputs = pins.encode() + b"".join(path.read_bytes() for path in recipe) + bytes(ROOT)
    digest, stamp = hashlib.sha256(inputs).hexdigest(), VENV / "installed"
    if stamp.exists() and stamp.read_text() == digest:
        return
    uv = TOOLS / "bin" / "uv"
    if not uv.exists():
        run(sys.executable, "-m", "venv", TOOLS)
        run(TOOLS / "bin" / "python", "-m", "pip", "install", "--quiet", UV)
    print("Installing Thunderloom into .venv", flush=True)
    # uv fetches a newer Python only when the system has none in range.
    run(uv, "venv", "--quiet", "--allow-existing", "--python", PYTHONS, VENV)
    install = ("pip", "install", "--quiet", "--compile-bytecode", "--python", VENV)
    (VENV / "pins.txt").write_text(pins)
    limits = "--constraints", VENV / "pins.txt", "--excludes", EXCLUDED
    run(uv, *install, *limits, "--editable", f"{ROOT}[dev,vlm]")
    for site in VENV.glob("lib/python*/site-packages"):
        remove_torch_models(site)
    stamp.write_text(digest)


def remove_torch_models(site: Path) -> None:
    """They cannot run without PyTorch, yet transformers reads each one whenever it is imported."""
    models = site / "transformers" / "models"
    for path in [*models.glob("*/modeling_*.py"), *models.glob("*/modular_*.py")]:
        if path.parent.name != "auto":
            path.unlink()


def run(*command: str | Path) -> None:
    if subprocess.run(command, check=False).returncode:
        sys.exit(f"This step failed: {' '.join(map(str, command))}")


if __name__ == "__main__":
    main()
