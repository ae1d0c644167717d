"""Which architectures run, and where they can be split.

The table is written by `make architectures`, which compares each architecture split and whole. It
has all of mlx-lm's, and those that only mlx-vlm has if they passed. The agent reads it because it
may not import MLX.
"""

from collections.abc import Callable, Mapping
from functools import cache
from importlib.resources import files
from importlib.util import find_spec
from typing import Any, Literal

from thunderloom.domain.base import Frozen
from thunderloom.domain.model import CacheCapabilities, SplitRules
from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.spec.dimensions import ModelDims
from thunderloom.models.spec.forbidden_cuts import safe_splitting, shared_indexers

_CHOOSE_ANOTHER = "Choose a model of another architecture: see docs/reference/supported-models.md."
INSTALL_VLM = 'Run `pip install ".[vlm]"` in Thunderloom\'s folder on each Mac, and restart it.'

Library = Literal["mlx-lm", "mlx-vlm"]

# Names that transformers saves, for models that mlx-lm knows only by another.
_KNOWN_TYPES = {
    "ministral": "mistral",  # with windows in only some layers
    "qwen3_5_text": "qwen3_5",  # without the vision tower
    "qwen3_5_moe_text": "qwen3_5_moe",
}

# SmolVLM's text model is a Llama. Its config leaves out the sizes that are transformers' defaults.
_AROUND_LLAMA = ("idefics3", "smolvlm")
_LLAMA_SIZES = {
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
}

# Checkpoints that mlx-lm's module of their name cannot run, and mlx-vlm's can. Each is an
# architecture of its own here, since its layers and caches are other code.
VARIANTS: dict[str, tuple[str, Callable[[ModelDims], object]]] = {
    "deepseek_v41": ("deepseek_v41_engram", lambda dims: dims.settings.get("engram_layer_ids")),
    "glm_moe_dsa": ("glm_moe_dsa_shared", shared_indexers),
}


class ArchitectureSupport(Frozen):
    """The result of comparing one architecture's split and unsplit output."""

    status: Literal["passed", "refused", "untested"]
    library: Library = "mlx-lm"
    reason: str = ""  # why it did not pass
    loads: bool = True  # whether it runs at all, unsplit
    caching: CacheCapabilities = CacheCapabilities()


class ArchitectureTable(Frozen):
    mlx_lm: str
    mlx_vlm: str
    aliases: dict[str, str]  # by `model_type`
    class_aliases: dict[str, dict[str, str]]  # by `model_type`, then by one of `architectures`
    verdicts: dict[str, ArchitectureSupport]


@cache
def architecture_table() -> ArchitectureTable:
    text = files("thunderloom_resources").joinpath("architectures.json").read_bytes()
    return ArchitectureTable.model_validate_json(text)


def under_known_type(config: Mapping[str, Any]) -> Mapping[str, Any]:
    if config.get("model_type") in _AROUND_LLAMA and isinstance(config.get("text_config"), dict):
        return {
            **config,
            **_LLAMA_SIZES,
            **config["text_config"],
            "text_config": None,
            "model_type": "llama",
        }
    known = _KNOWN_TYPES.get(str(config.get("model_type")))
    return {**config, "model_type": known} if known else config


def architecture_of(config: Mapping[str, Any], model_name: str) -> str:
    """The table's name for this config: usually its module's. Raises if the model cannot run."""
    if config.get("model_file") is not None:
        cause = f"{model_name} needs to run its own code, which Thunderloom never does."
        raise ThunderloomError.of("model", cause, _CHOOSE_ANOTHER)
    model_type = under_known_type(config).get("model_type")
    if not isinstance(model_type, str):
        cause = f"{model_name}'s config.json has no model_type to name its architecture."
        raise ThunderloomError.of("model", cause, "Choose an MLX or Hugging Face language model.")
    table = architecture_table()
    architecture = _resolve(table, model_type, config.get("architectures"))
    if architecture in VARIANTS:
        variant, applies = VARIANTS[architecture]
        architecture = variant if applies(ModelDims(architecture, config)) else architecture
    verdict = table.verdicts.get(architecture)
    if verdict is None:
        cause = f"{model_name} is a {model_type!r} model, which mlx-lm {table.mlx_lm} cannot run."
        raise ThunderloomError.of("model", cause, _CHOOSE_ANOTHER)
    if not verdict.loads:
        cause = f"{model_name} cannot be loaded. {verdict.reason}"
        raise ThunderloomError.of("model", cause, _CHOOSE_ANOTHER)
    if verdict.library == "mlx-vlm" and find_spec("mlx_vlm") is None:
        cause = (
            f"{model_name} is a {model_type!r} model that needs mlx-vlm, which is not installed."
        )
        raise ThunderloomError.of("model", cause, INSTALL_VLM)
    return architecture


def library_of(architecture: str) -> Library:
    return architecture_table().verdicts[architecture].library


def splitting_of(architecture: str, config: Mapping[str, Any], layer_count: int) -> SplitRules:
    """The cuts that are allowed.

    A wrong split gives fluent but wrong text, so only architectures that passed are ever split.
    """
    reason = f"Splitting {architecture} models has not been checked against the whole model."
    verdict = architecture_table().verdicts.get(architecture)
    if verdict and verdict.status == "passed":
        return safe_splitting(architecture, config, layer_count)
    cuts = frozenset(range(1, layer_count))
    return SplitRules(forbidden_cuts=cuts, cut_reason=verdict.reason if verdict else reason)


def caching_of(architecture: str, settings: Mapping[str, Any]) -> CacheCapabilities:
    """What the KV cache supports. Dynamic RoPE needs one position, so it rules out batching."""
    caching = architecture_table().verdicts[architecture].caching
    if any(_is_dynamic(settings.get(name)) for name in ("rope_scaling", "rope_parameters")):
        return caching.model_copy(update={"batches": False})
    return caching


def _is_dynamic(rope: object) -> bool:
    """Settings may be nested by the kind of layer. Hunyuan's `alpha` fixes the base."""
    if not isinstance(rope, Mapping) or "alpha" in rope:
        return False
    return "dynamic" in rope.values() or any(map(_is_dynamic, rope.values()))


def _resolve(table: ArchitectureTable, model_type: str, classes: object) -> str:
    named = classes if isinstance(classes, list) else [classes]
    for name, architecture in table.class_aliases.get(model_type, {}).items():
        if name in named:
            return architecture
    return table.aliases.get(model_type, model_type)
