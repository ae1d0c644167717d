"""Describes drafters: a model's own MTP head, one that is published apart, or DFlash. Pure.

A drafter reads its model's hidden states and borrows its embedding and output head, so it cannot
run alone.
"""

import re
from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from typing import Any, TypeVar

from thunderloom.domain.drafters import FAMILIES
from thunderloom.domain.model import DrafterSpec, LayerSpec, ModelSource, ModelSpec
from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.spec.architectures import INSTALL_VLM
from thunderloom.models.spec.dimensions import ModelDims
from thunderloom.models.spec.layer_work import layer_work
from thunderloom.models.spec.quantisation import quantisation_of
from thunderloom.models.spec.safetensors_header import TensorInfo
from thunderloom.models.spec.weights import Tensors, total_bytes

HEAD_NORM, FUSION = "model.norm.weight", ("enorm.", "hnorm.", "eh_proj.")

_STREAMS = {"qwen4_exp": "hc_count", "deepseek_v4": "hc_mult"}  # heads that read them all
_MTP_TOKENS = 3  # a head is trained for one, and is right less often for each further one
_SHARED = re.compile(r"(?:^|\.)(?:embed_tokens|emb|tok_emb|lm_head|head)\.|inv_freq$")
_PREFIX = re.compile(r"(?:.*?\.)??(?:mtp\.(?:layers\.0\.|\d+\.)?|layers\.\d+\.)|model\.")
_LATER_LAYER = re.compile(r"mtp\.layers\.[1-9]")
_RENAMED = {
    "fc.": "eh_proj.",
    "pre_fc_norm_embedding.": "enorm.",
    "pre_fc_norm_hidden.": "hnorm.",
    **dict.fromkeys(("norm.", "shared_head.norm.", "shared_head_norm."), "model.norm."),
    **{name: name for name in FUSION},
    "mtp_block.": "model.layers.0.",
    "": "model.layers.0.",
}

_Info = TypeVar("_Info", bound=TensorInfo)


def is_drafter(config: Mapping[str, Any]) -> bool:
    return "dflash_config" in config or str(config.get("model_type")).endswith("_mtp")


def own_head_tensors(stored: Mapping[str, _Info], dims: ModelDims) -> dict[str, _Info]:
    """The tensors of the first MTP head in a model's own checkpoint."""
    if dims.architecture not in FAMILIES or dims.settings.get("dspark_target_layer_ids"):
        return {}
    mark = re.compile(rf"(?:^|\.)(?:mtp|layers\.{dims.layers})\.")
    own = {
        name: info
        for name, info in stored.items()
        if mark.search(name) and not _SHARED.search(name) and not _LATER_LAYER.search(name)
    }
    return own if any(re.search(r"enorm\.|pre_fc_norm", name) for name in own) else {}


def head_names(names: Iterable[str]) -> dict[str, str]:
    """Each of a head's tensors, by its name in a one-layer model or in `FUSION`."""
    renamed = {}
    for name in names:
        if not _SHARED.search(name) and not re.match(r"(?:mtp\.)?layers\.[1-9]\.", name):
            prefix = _PREFIX.match(name)
            rest = name[prefix.end() if prefix else 0 :]
            start = next(start for start in _RENAMED if rest.startswith(start))
            renamed[name] = _RENAMED[start] + rest.removeprefix(start)
    return renamed


def with_own_head(spec: ModelSpec, loaded: Tensors, dims: ModelDims) -> ModelSpec:
    """`loaded` are the head's tensors, as they will be held."""
    drafter = _mtp(spec.architecture, dims, is_embedded=True)
    return spec.model_copy(update={"own_drafter": _sized(spec, drafter, loaded, dims, 1)})


def describe_drafter(
    source: ModelSource,
    config: Mapping[str, Any],
    tensors: Tensors,
    fingerprint: str,
    dtype: str,
    on_disk: bool,
) -> ModelSpec:
    kind = str(config.get("model_type")).removesuffix("_mtp")
    dims = ModelDims(kind, dict(config))
    is_dflash = "dflash_config" in config
    if (is_dflash or kind in (*_STREAMS, "glm5_next")) and find_spec("mlx_vlm") is None:
        cause = f"{source.name} is a drafter that needs mlx-vlm, which is not installed."
        raise ThunderloomError.of("model", cause, INSTALL_VLM)
    if not is_dflash and kind not in FAMILIES:
        cause = f"{source.name} is an MTP head for {kind} models, which Thunderloom cannot run."
        raise ThunderloomError.of("model", cause, "Use look-up speculation or a draft model.")
    drafter = _dflash(config, dims) if is_dflash else _mtp(kind, dims, is_embedded=False)
    spec = ModelSpec(
        source=source,
        fingerprint=fingerprint,
        on_disk=on_disk,
        architecture=kind,
        layers=(),
        embedding_bytes=0,
        head_bytes=0,
        hidden_size=dims.hidden_size,
        vocab_size=dims.vocab_size,
        dtype=dtype,
        quantisation=quantisation_of(dims),
    )
    own = {name: info for name, info in tensors.items() if not _SHARED.search(name)}
    return _sized(spec, drafter, own, dims, dims.layers if is_dflash else 1)


def _mtp(architecture: str, dims: ModelDims, is_embedded: bool) -> DrafterSpec:
    family = FAMILIES[architecture]
    streams = dims.number(_STREAMS[family]) if family in _STREAMS else 1
    return DrafterSpec(
        kind="mtp",
        family=family,
        is_embedded=is_embedded,
        tap_width=(streams or 4) * dims.hidden_size,
        max_tokens=_MTP_TOKENS,
    )


def _dflash(config: Mapping[str, Any], dims: ModelDims) -> DrafterSpec:
    settings = {**config, **config["dflash_config"]}
    taps = tuple(settings["target_layer_ids"])
    if not taps or list(taps) != sorted(set(taps)) or taps[0] < 0:
        raise ValueError("target_layer_ids must be layers in rising order")
    return DrafterSpec(
        kind="dflash",
        taps=taps,
        target_layers=settings.get("num_target_layers"),
        tap_width=len(taps) * dims.hidden_size,
        max_tokens=settings.get("block_size", 16) - 1,
    )


def _sized(
    like: ModelSpec, drafter: DrafterSpec, tensors: Tensors, dims: ModelDims, layers: int
) -> ModelSpec:
    """All its weights count as one layer."""
    latent = dims.latent_size and dims.latent_size + dims.number("qk_rope_head_dim")
    values = (latent or 2 * dims.kv_heads * dims.head_size) + dims.number("index_head_dim")
    layer = LayerSpec(
        weight_bytes=total_bytes(tensors),
        cache_bytes_per_token=layers * values * (4 if like.dtype == "float32" else 2),
        work=layer_work(dims, tensors, like.quantisation),
    )
    narrow = sum(info.bytes for info in tensors.values() if info.dtype in ("BF16", "F16"))
    sizes = dict.fromkeys(("embedding_bytes", "head_bytes", "other_bytes"), 0)
    growth = 1 + narrow / max(1, layer.weight_bytes)
    return like.model_copy(
        update=sizes
        | {"vision": None, "layers": (layer,), "drafter": drafter, "float32_growth": growth}
    )
