"""Opens an MTP head or a DFlash drafter, from its own folder or from inside the model's."""

from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import mlx.core as mx

from thunderloom.domain.model import ModelSpec
from thunderloom.domain.problem import ThunderloomError
from thunderloom.engine.loading.conversion import Arrays
from thunderloom.engine.loading.lm import build_lm, load_into
from thunderloom.engine.loading.model import patch_model
from thunderloom.engine.loading.vlm import build_vlm
from thunderloom.engine.loading.weights import converted, read_files
from thunderloom.engine.patches.kernels import use_portable_kernels
from thunderloom.engine.patches.vlm.imports import import_vlm_utils
from thunderloom.engine.sampling.filters import Filters
from thunderloom.engine.sampling.sampler import Draw, sample_tokens
from thunderloom.engine.speculative.dflash import DFlashDrafter
from thunderloom.engine.speculative.drafter_proposer import Drafter, DrafterProposer, DraftInput
from thunderloom.engine.speculative.mtp import Fusion, LayerHead, LibraryHead, MTPDrafter
from thunderloom.engine.speculative.taps import EMBEDDING, OUTPUT_HEAD, outer_module
from thunderloom.models.spec.architectures import library_of
from thunderloom.models.spec.checkpoint import read_json
from thunderloom.models.spec.config import MISREAD, ModelConfig, read_config
from thunderloom.models.spec.dimensions import ModelDims
from thunderloom.models.spec.drafters import FUSION, HEAD_NORM, head_names, own_head_tensors
from thunderloom.models.spec.safetensors_header import TensorInfo

_FORMATS = ("quantization", "quantization_config")
_HALVES = (mx.float16, mx.bfloat16)
_SPARE_VOCABULARY = 32  # of the one-layer model, whose embedding and output head are never used
_ONE_LAYER = {
    "first_k_dense_replace": 0,
    "full_attention_interval": 1,
    "layer_types": ["full_attention"],
    "mlp_layer_types": ["sparse"],
    "indexer_types": ["full"],
}
_LIBRARY_HEADS = {"qwen4_exp": "Qwen4Exp", "deepseek_v4": "DeepseekV4", "glm5_next": "Glm5Next"}

_Call = Callable[[mx.array], mx.array]


def open_drafter(
    spec: ModelSpec, target: Any, view: Path, own_view: Path, float32: bool
) -> DrafterProposer:
    """Load `spec`'s drafter and try it once. It shares `target`'s embedding and output head."""
    assert spec.draft
    assert spec.draft.drafter
    embed = outer_module(target, *EMBEDDING)
    output_head = outer_module(target, *OUTPUT_HEAD)
    config = read_config(read_json(view / "config.json"), spec.name)
    is_dflash, head = spec.draft.drafter.kind == "dflash", output_head or embed.as_linear
    try:
        with mx.stream(mx.default_stream(mx.Device(mx.cpu))):  # a GPU must not wait for a disk
            if is_dflash:
                module = _open_dflash(own_view, spec.draft.name)
            else:
                module = _open_head(spec.draft, config, view, own_view)
            for part in filter(None, (module, embed, output_head)) if float32 else ():
                part.set_dtype(mx.float32)
            dtype = embed(mx.array([0])).dtype
            if spec.draft.dtype != spec.dtype:  # or every product would be widened to float32
                module.apply(lambda a: a.astype(dtype) if a.dtype in _HALVES else a)
            mx.eval([part.parameters() for part in filter(None, (module, embed, output_head))])
        drafter = DFlashDrafter(module, embed) if is_dflash else MTPDrafter(module, embed)
        _try(drafter, head, mx.zeros((1, 2, spec.draft.drafter.tap_width), dtype))
    except (*MISREAD, ImportError) as error:
        cause = f"{spec.draft.name} cannot draft for {spec.name}: {str(error)[:300].rstrip('.')}."
        fix = "Choose the drafter that was made for this model, or use look-up speculation."
        raise ThunderloomError.of("model", cause, fix) from error
    return DrafterProposer(drafter, head)


def _try(drafter: Drafter, head: _Call, hidden: mx.array) -> None:
    def choose(states: mx.array, _: int) -> mx.array:
        return sample_tokens(head(states)[0], [Draw(Filters())] * states.shape[1])[0][None]

    given = DraftInput(drafter.new_cache(), hidden, mx.zeros(hidden.shape[:2], mx.int32))
    mx.eval(drafter.draft([given], 2, choose))


def _open_dflash(view: Path, name: str) -> Any:
    import_vlm_utils()
    package = "mlx_vlm.speculative.drafters.qwen3_dflash"
    settings = import_module(f"{package}.config").DFlashConfig
    model_class = import_module(f"{package}.dflash").DFlashDraftModel
    model = model_class(settings.from_dict(read_json(view / "config.json")))
    weights = {key.removeprefix("model."): each for key, each in read_files(view, name)[1].items()}
    shared = ("embed_tokens.", "lm_head.")
    load_into(model, {key: each for key, each in weights.items() if not key.startswith(shared)})
    return model


def _open_head(draft: ModelSpec, config: ModelConfig, view: Path, own_view: Path) -> Any:
    assert draft.drafter
    layout, stored = read_files(own_view, draft.name)
    if draft.drafter.is_embedded:
        keys = own_head_tensors(layout, config.dims)
        is_original = any("conv1d.weight" in k and t.shape[-1] != 1 for k, t in layout.items())
    else:
        keys, is_original = layout, all(key.startswith("mtp.") for key in layout)
        config = _with_formats(config, read_json(own_view / "config.json"))
    if prefix := _LIBRARY_HEADS.get(draft.drafter.family):
        weights = {key: stored[key] for key in keys}
        return _library_head(draft, prefix, config, weights, layout)
    names = head_names(keys)
    config = _one_layer(config)
    weights = converted(
        draft.name,
        {name: layout[key] for key, name in names.items()},
        {name: stored[key] for key, name in names.items()},
        config.dims,
    )
    if is_original and draft.drafter.family == "qwen3_5":  # Qwen stores a norm's weights less 1
        weights |= {
            name: each + 1 for name, each in weights.items() if name.endswith("norm.weight")
        }
    return _layer_head(config, weights, view)


def _layer_head(config: ModelConfig, weights: Arrays, view: Path) -> LayerHead:
    fusion = Fusion(config.dims.hidden_size, config.dims.settings.get("rms_norm_eps", 1e-6))
    load_into(fusion, {key: weights.pop(key) for key in list(weights) if key.startswith(FUSION)})
    spare = mx.zeros((_SPARE_VOCABULARY, config.dims.hidden_size), weights[HEAD_NORM].dtype)
    weights |= {"model.embed_tokens.weight": spare, "lm_head.weight": spare}
    from_vlm = library_of(config.architecture) == "mlx-vlm"
    model = build_vlm(config, weights, view) if from_vlm else build_lm(config, weights)
    patch_model(model, config)
    return LayerHead(model, fusion)


def _library_head(
    draft: ModelSpec,
    prefix: str,
    config: ModelConfig,
    weights: Arrays,
    layout: dict[str, TensorInfo],
) -> LibraryHead:
    assert draft.drafter
    import_vlm_utils()
    package = f"mlx_vlm.speculative.drafters.{draft.drafter.family}_mtp"
    text = config.values.get("text_config") or config.values
    settings = getattr(import_module(f"{package}.config"), f"{prefix}MTPConfig")
    model_class = getattr(import_module(package), f"{prefix}MTPDraftModel")
    model = model_class(settings.from_dict({"text_config": dict(text)}))
    if draft.drafter.is_embedded:
        weights = converted(draft.name, {key: layout[key] for key in weights}, weights, config.dims)
        splitter = getattr(import_module(f"{package}.split"), f"{prefix}MTPSplitter")()
        weights = splitter.rename(weights, text)
    load_into(model, model.sanitize(weights) if draft.drafter.is_embedded else weights)
    use_portable_kernels(model)
    return LibraryHead(model)


def _one_layer(config: ModelConfig) -> ModelConfig:
    always = {"num_hidden_layers": 1, "vocab_size": _SPARE_VOCABULARY, "tie_word_embeddings": False}

    def change(values: dict[str, Any]) -> dict[str, Any]:
        stated = {name: value for name, value in _ONE_LAYER.items() if values.get(name) is not None}
        return values | stated | always | {"full_attention_interval": 1}

    return _changed(config, change)


def _with_formats(config: ModelConfig, own: dict[str, Any]) -> ModelConfig:
    """A head in a folder of its own may be quantised differently from the model."""

    def change(values: dict[str, Any]) -> dict[str, Any]:
        others = {name: value for name, value in values.items() if name not in _FORMATS}
        return others | {name: own[name] for name in _FORMATS if own.get(name)}

    return _changed(config, change)


def _changed(
    config: ModelConfig, change: Callable[[dict[str, Any]], dict[str, Any]]
) -> ModelConfig:
    values = change(config.values)
    if text := values.get("text_config"):
        values["text_config"] = change(text)
    return replace(config, values=values, dims=ModelDims(config.architecture, values))
