"""The pinned wheels for a target, which need not be the machine that builds."""

import sys
import tempfile
from pathlib import Path

from bundler.shell import remove_matching, run
from bundler.target import PACKAGING, PYTHON, ROOT, TOOLS, Target

PINS = PACKAGING / "pins.txt"
EXCLUDED = PACKAGING / "excluded.txt"

_PLATFORMS = {"osx-arm64": "aarch64-apple-darwin", "linux-64": "x86_64-manylinux_2_35"}
_LEFT_OUT = (
    *("bin", ".lock", "*.dist-info/RECORD"),  # the scripts name the Python that installed them
    *("numpy/**/tests", "pyqtgraph/examples", "mlx/share", "mlx/lib/cmake"),
    *("**/*.pyi", "**/*.a"),
)


def install(target: Target, site: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        pins = Path(scratch, "pins.txt")
        pins.write_text("\n".join(_pins(target)))
        run(
            *(TOOLS / "bin" / "uv", "pip", "install", "--python", sys.executable),
            *("--python-platform", _PLATFORMS[target.platform], "--python-version", PYTHON),
            *("--only-binary", ":all:", "--link-mode", "copy", "--target", site),
            *("--requirements", ROOT / "pyproject.toml", "--extra", "vlm"),
            *("--constraints", pins, "--excludes", EXCLUDED),
            environment={"MACOSX_DEPLOYMENT_TARGET": target.variant.minimum_os},
        )
    remove_matching(site, _LEFT_OUT)


def _pins(target: Target) -> list[str]:
    overrides = target.variant.overrides
    replaced = tuple(requirement.partition("==")[0] + "==" for requirement in overrides)
    kept = (line for line in PINS.read_text().splitlines() if not line.startswith(replaced))
    return [*kept, *overrides]
