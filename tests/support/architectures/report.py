"""The walk's findings, as the table that the agent reads and the page that people read."""

from collections import Counter
from importlib.metadata import version
from pathlib import Path
from string import Template

from mlx_lm.utils import MODEL_ARCHITECTURE_REMAPPING, MODEL_REMAPPING

from tests.support.architectures.caching import QUANTISED_TOLERANCE
from tests.support.architectures.configs import NAMES
from tests.support.architectures.pipeline import STEP_SIZES, TOLERANCE
from tests.support.architectures.pool import WINDOW
from thunderloom.domain.model import CacheCapabilities
from thunderloom.models.spec.architectures import ArchitectureTable
from thunderloom.models.spec.tensor_parallel import ANY_SHARES, EQUAL_SHARES

_ROOT = Path(__file__).parents[3]
_NOTES = {
    **dict.fromkeys(("bitnet", "muse_spark"), "Checked without its Metal kernels."),
    **dict.fromkeys(("gemma4", "gemma4_text"), "A checkpoint with such layers has no shares."),
    "prism_hadamard_qwen35": "No tensor stages: they would cut through its rotations.",
    "deepseek_v41_engram": "`deepseek_v41` with n-gram tables, as it is published.",
    "glm_moe_dsa_shared": "`glm_moe_dsa` with shared indexers: GLM-5.2.",
    **dict.fromkeys(
        ("minimax_m3", "minimax_m3_vl"), "Tensor stages need an index head for each KV head."
    ),
    "nanbeige": "A checkpoint that loops over its layers is never split.",
}
# The families that cluster owners ask for most.
MOST_WANTED = {
    "DeepSeek V4": "deepseek_v4",
    "DeepSeek V4.1": "deepseek_v41_engram",
    "GLM-5.2 and 5.3": "glm_moe_dsa_shared",
    "GLM-5.3 Flash": "glm5_next",
    "Kimi K3": "kimi_k3",
    "MiMo V2.6": "mimo_v2",
    "MiniMax M3": "minimax_m3_vl",
    "Muse Spark": "muse_spark",
    "Qwen3.8 Flash Next": "qwen4_exp",
}
_LACKS = {"batches": "batching", "resumes": "prefix caching", "quantises": "a quantised KV cache"}


def reports(findings):
    """The text of each generated file, by its path."""
    table = _table(findings)
    return {
        _ROOT / "resources/thunderloom_resources/architectures.json": (
            table.model_dump_json(indent=2, exclude_defaults=True) + "\n"
        ),
        _ROOT / "docs/reference/supported-models.md": _page(table, findings),
    }


def _table(findings):
    class_aliases = {}
    for (model_type, class_name), name in MODEL_ARCHITECTURE_REMAPPING.items():
        class_aliases.setdefault(model_type, {})[class_name] = name
    return ArchitectureTable(
        mlx_lm=version("mlx-lm"),
        mlx_vlm=version("mlx-vlm"),
        aliases=dict(sorted(MODEL_REMAPPING.items())),
        class_aliases=class_aliases,
        verdicts={name: finding.verdict for name, finding in findings.items()},
    )


def _page(table, findings):
    counts = Counter(finding.verdict.status for finding in findings.values())
    borrowers = sum(f.verdict.status == "passed" for f in findings.values() if f.layers_from)
    template = Template(Path(__file__).with_name("page.md").read_text(encoding="utf-8"))
    return template.substitute(
        {status: counts[status] for status in ("passed", "refused", "untested")},
        **{
            ability: sum(getattr(verdict.caching, ability) for verdict in table.verdicts.values())
            for ability in CacheCapabilities.model_fields
        },
        quantised_tolerance=f"{QUANTISED_TOLERANCE:g}",
        version=table.mlx_lm,
        vlm_version=table.mlx_vlm,
        total=len(NAMES),
        vlm_total=len(findings) - len(NAMES),
        borrowers=borrowers,
        originals=counts["passed"] - borrowers,
        steps=", ".join(map(str, STEP_SIZES)),
        window=WINDOW,
        tolerance=f"{TOLERANCE:g}",
        most_wanted="\n".join(_wanted_row(*each, table) for each in MOST_WANTED.items()),
        rows="\n".join(_row(name, finding, table) for name, finding in findings.items()),
    )


def _shares(name):
    return "any shares" if name in ANY_SHARES else "equal shares" if name in EQUAL_SHARES else ""


def _wanted_row(family, name, table):
    caching = table.verdicts[name].caching
    left = [_LACKS[ability] for ability, holds in caching if not holds]
    left += [] if _shares(name) else ["tensor stages"]
    cells = [family, f"`{name}`", "yes" if caching.batches else "no", _shares(name) or "no"]
    return f"| {' | '.join([*cells, ', '.join(left)])} |"


def _row(name, finding, table):
    aliases = ", ".join(f"`{alias}`" for alias, target in table.aliases.items() if target == name)
    notes = [
        finding.verdict.library == "mlx-vlm" and "Needs mlx-vlm.",
        finding.verdict.reason or finding.cut_reason,
        finding.layers_from and f"Uses the layers of `{finding.layers_from}`.",
        _NOTES.get(name),
    ]
    cells = [
        f"`{name}`",
        finding.verdict.status,
        _shares(name),
        ", ".join(ability for ability, holds in finding.verdict.caching if holds),
        aliases,
        " ".join(filter(None, notes)),
    ]
    return f"| {' | '.join(cells)} |"
