"""Comparing one architecture, split at every safe cut, with the whole model."""

from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations

import numpy as np

from tests.support.architectures.caching import caching
from tests.support.architectures.configs import NAMES, tiny_config
from tests.support.architectures.pipeline import agree, cut, split_logits, whole_logits
from tests.support.architectures.vlm_configs import VLM_NAMES, module_of
from tests.support.architectures.weights import build_model, opener
from thunderloom.models.spec.architectures import (
    ArchitectureSupport,
    architecture_table,
    caching_of,
)
from thunderloom.models.spec.forbidden_cuts import safe_splitting

ALL_NAMES = sorted([*NAMES, *VLM_NAMES], key=str.lower)
CANNOT_RUN = {
    "olmo": ArchitectureSupport(
        status="refused",
        reason="mlx-lm needs the ai2-olmo package for it, which Thunderloom does not install.",
        loads=False,
    ),
}
RUNNABLE = [name for name in ALL_NAMES if name not in CANNOT_RUN]
UNLIKE = [  # between them, each kind of cache and of state that layers share
    *("llama", "gpt2", "qwen3_moe", "gemma3", "gemma3n", "gemma4_text", "gpt_oss", "llama4"),
    *("deepseek_v2", "deepseek_v3", "deepseek_v32", "deepseek_v41", "longcat_flash", "hunyuan"),
    *("qwen3_5", "kimi_k3", "nemotron_h", "falcon_h1", "lfm2", "mamba2", "rwkv7", "afm7"),
    *("recurrent_gemma", "iquestloopcoder", "talkie"),
]


@dataclass(frozen=True)
class Finding:
    verdict: ArchitectureSupport
    wrong_cuts: tuple = ()
    cut_reason: str = ""  # why some cuts were left out
    layers_from: str = ""  # the module that defines its layers, if that is another


@cache
def walk(name, thorough=False):
    """Trying the caches takes seconds, so a quick walk takes the table's word for them."""
    if name in CANNOT_RUN:
        return Finding(CANNOT_RUN[name])
    finding = examine(name, tiny_config(name), thorough, long_stages=thorough)
    found = try_caching(name) if thorough else caching_of(name, {})
    known = {"caching": found, "library": "mlx-vlm" if name in VLM_NAMES else "mlx-lm"}
    return replace(finding, verdict=finding.verdict.model_copy(update=known))


def as_recorded(name):
    """Takes the table's word for the verdict, and so runs no model."""
    verdict = architecture_table().verdicts[name]
    if name in CANNOT_RUN:
        return Finding(verdict)
    config = tiny_config(name)
    layers = build_model(config).layers
    cut_reason = safe_splitting(name, config, len(layers)).cut_reason
    return Finding(verdict, (), cut_reason, _layers_from(name, layers[0]))


def try_caching(name, every_plan=True):
    config = tiny_config(name)
    count = len(opener(config)().layers)
    plans = _plans(allowed_cuts(safe_splitting(name, config, count), count), thorough=False)
    return caching(config, plans if every_plan else plans[-1:])


def examine(name, config, thorough=False, long_stages=True):
    """Without `long_stages`, the one plan that is tried makes every safe cut at once."""
    open_model = opener(config)
    layers = open_model().layers
    splitting = safe_splitting(name, config, len(layers))
    safe = allowed_cuts(splitting, len(layers))
    plans = _plans(safe, thorough) if long_stages else [tuple(safe)]
    wrong = tuple(wrong_cuts(open_model, plans))
    if wrong:
        verdict = ArchitectureSupport(
            status="refused", reason="Split, it does not match the whole model."
        )
    elif safe:
        verdict = ArchitectureSupport(status="passed")
    else:
        verdict = ArchitectureSupport(status="refused", reason=splitting.cut_reason)
    return Finding(verdict, wrong, splitting.cut_reason, _layers_from(name, layers[0]))


def _layers_from(name, layer):
    modules = (base.__module__.split(".") for base in type(layer).__mro__)
    source = next(parts[2] for parts in modules if parts[1:2] == ["models"])
    return "" if source == module_of(name) else source


def allowed_cuts(splitting, layer_count):
    return [cut for cut in range(1, layer_count) if cut not in splitting.forbidden_cuts]


def wrong_cuts(open_model, plans):
    whole = whole_logits(open_model())
    assert np.std(whole[np.isfinite(whole)]) > 0.05, "these logits would agree with any"
    return [cuts for cuts in plans if not agree(split_logits(cut(open_model, cuts)), whole)]


def _plans(safe, thorough):
    """Uncut, in three stages with a narrow middle, and at every cut at once."""
    middle = len(safe) // 2
    plans = [(), tuple(safe[middle - 1 : middle + 1]), tuple(safe)]
    if thorough:
        plans += [*combinations(safe, 1), *combinations(safe, 2)]
    return list(dict.fromkeys(plans))
