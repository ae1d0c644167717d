"""The machine and the comparisons, as Markdown."""

import os
import platform
from importlib.metadata import version
from statistics import median

import psutil

from tests.benchmarks.versus.verdict import Comparison
from thunderloom import __version__
from thunderloom.domain.units import GB
from thunderloom.engine.patches.openblas import load_openblas
from thunderloom.node.system import this_system

_COLUMNS = (
    "Work",
    "Against",
    "Ours",
    "Theirs",
    "Result (min to max)",
    "Theirs against itself",
    "Target",
    "Verdict",
    "Notes",
)


def machine() -> str:
    system = this_system()
    blas = "OpenBLAS with one thread per rank" if load_openblas() else "MLX's own BLAS"
    return (
        f"{system.chip()}, {os.cpu_count()} cores, {psutil.virtual_memory().total / GB:.0f} GB, "
        f"{system.release()}. Python {platform.python_version()}, Thunderloom {__version__}, "
        f"mlx {version('mlx')}, mlx-lm {version('mlx-lm')}, {blas}."
    )


def heading() -> str:
    return f"{_line(*_COLUMNS)}\n{'|---' * len(_COLUMNS)}|"


def row(comparison: Comparison) -> str:
    score, noise, target = comparison.score, comparison.noise, comparison.target
    return _line(
        comparison.work,
        comparison.against,
        f"{median(comparison.ours):.4g} {comparison.unit}",
        f"{median(comparison.theirs):.4g} {comparison.unit}",
        f"**{score.median:.3f}{target.unit}** ({score.low:.2f} to {score.high:.2f})",
        f"{noise.low:.2f} to {noise.high:.2f}",
        f"{target.relation} {target.bound:g}{target.unit}",
        comparison.verdict,
        comparison.note,
    )


def _line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"
