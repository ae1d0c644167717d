"""Checks an adapter against its base's tensor layout, and adds its memory to the base's spec."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from thunderloom.domain.model import LayerSpec, ModelSpec
from thunderloom.models.spec.adapter_files import MLX_WEIGHTS, StoredAdapter
from thunderloom.models.spec.adapters.changes import (
    HEAD,
    Adapter,
    LowRankUpdate,
    Replacement,
    UnsupportedAdapterError,
    module_key,
)
from thunderloom.models.spec.adapters.read import read_adapter, refusing_by_name
from thunderloom.models.spec.safetensors_header import TensorInfo
from thunderloom.models.spec.weights import Tensors

_FACTOR_BYTES = 4  # the engine keeps factors in float32
_LAYER = re.compile(r"(?:^|\.)(?:layers|h|blocks)\.(\d+)(?:\.|$)")
_NOT_TEXT = re.compile(r"vision|visual|audio|projector")
_EMBEDDING = re.compile(r"embed|wte")
_FLOATS = ("BF16", "F16", "F32")

# Their modules and norms load as transformers stores them. Others rename, fuse or shift theirs.
_LOADED_AS_STORED = {
    *("llama", "mixtral", "ministral3", "mistral3", "phi3", "granite", "olmo2", "smollm3"),
    *("qwen2", "qwen2_moe", "qwen3", "qwen3_moe", "gemma", "gemma2", "gemma3", "gemma3_text"),
}
_KEEP_KV_B_PROJ = {"deepseek_v2", "minicpm3"}  # the others split it, to absorb it into attention
_HEAD_IS_NO_MODULE = {"llama4_text", "minicpm", "seed_oss"}  # when it is tied

_Modules = dict[str, dict[str, TensorInfo]]  # each module's tensors, by its key


def with_adapter(spec: ModelSpec, base: Tensors, stored: StoredAdapter | None) -> ModelSpec:
    """`spec` describes the tensors of `base`. Raises if the adapter cannot be applied to them."""
    if stored is None:
        return spec
    modules: _Modules = defaultdict(dict)
    for name, info in base.items():
        path, _, parameter = name.rpartition(".")
        modules[module_key(path)][parameter] = info
    with refusing_by_name(spec.name):
        adapter = read_adapter(stored, spec.architecture)
        for update in adapter.updates:
            _require_module(spec, stored, modules, update.module)
            _check_update(update, stored.tensors, modules[update.module])
        for replacement in adapter.replacements:
            _require_module(spec, stored, modules, replacement.module)
            _check_replacement(spec, stored, replacement, modules[replacement.module])
    added: Counter[str] = Counter()
    for module, size_bytes in _added_bytes(adapter, stored.tensors, modules):
        added[module] += size_bytes
    return _with_bytes(spec, added).model_copy(
        update={"tied": spec.tied and not adapter.unties_head}
    )


def _require_module(spec: ModelSpec, stored: StoredAdapter, modules: _Modules, key: str) -> None:
    """Refuse a module that surely is not loaded. The engine checks those that may be renamed."""
    if _NOT_TEXT.search(key):
        raise UnsupportedAdapterError(f"changes {key}, and only the language model is loaded")
    is_mlx = stored.file == MLX_WEIGHTS
    if key.endswith(".kv_b_proj") and not is_mlx and spec.architecture not in _KEEP_KV_B_PROJ:
        raise UnsupportedAdapterError(f"changes {key}, which MLX splits into two other weights")
    is_tied = spec.tied and (key == HEAD or key.endswith("embed_tokens"))
    if key.endswith("_res_proj") or (is_tied and spec.architecture in _HEAD_IS_NO_MODULE):
        raise UnsupportedAdapterError(f"changes {key}, whose weight MLX reads directly")
    layer = _LAYER.search(key)
    is_implied = (spec.has_experts and ".experts." in key) or (key == HEAD and not is_mlx)
    is_absent = spec.architecture in _LOADED_AS_STORED and not modules[key] and not is_implied
    if is_absent or (layer and int(layer[1]) >= spec.layer_count):
        raise UnsupportedAdapterError(f"changes {key}, which its base does not have")


def _check_update(update: LowRankUpdate, tensors: Tensors, module: Tensors) -> None:
    a, b, weight = tensors[update.a].shape, tensors[update.b].shape, module.get("weight")
    if len(a) != len(b) or len(a) not in (2, 3):
        raise UnsupportedAdapterError(f"has factors of shapes {a} and {b} for {update.module}")
    if weight is None or len(weight.shape) != 2:
        return
    # Either order, since embeddings and GPT-2's layers are stored transposed.
    sizes = (a[0], b[1]) if update.layout == "mlx" else (a[1], b[0])
    known = weight.shape if weight.dtype in _FLOATS else weight.shape[:1]  # columns may be packed
    if Counter(known) - Counter(sizes):
        raise UnsupportedAdapterError(
            f"has factors of shapes {a} and {b} for {update.module}, which do not fit its base"
        )


def _check_replacement(
    spec: ModelSpec, stored: StoredAdapter, replacement: Replacement, module: Tensors
) -> None:
    key, new = replacement.module, stored.tensors[replacement.tensor]
    is_vocabulary = key == HEAD or (_EMBEDDING.search(key) and not _LAYER.search(key))
    is_plain = is_vocabulary or replacement.parameter == "bias"
    if stored.file != MLX_WEIGHTS and not is_plain and spec.architecture not in _LOADED_AS_STORED:
        raise UnsupportedAdapterError(
            f"replaces {key} (modules_to_save), which MLX may store in another form"
        )
    old = module.get(replacement.parameter)
    if old and (is_plain or spec.architecture in _LOADED_AS_STORED):
        compared = None if (old.dtype in _FLOATS) == (new.dtype in _FLOATS) else 1
        if old.shape[:compared] != new.shape[:compared]:
            raise UnsupportedAdapterError(
                f"has {replacement.tensor} of shape {new.shape}, and its base has {old.shape}"
            )


def _added_bytes(
    adapter: Adapter, tensors: Tensors, modules: _Modules
) -> Iterator[tuple[str, int]]:
    for update in adapter.updates:
        a, b = tensors[update.a].elements, tensors[update.b].elements
        magnitude = tensors[update.magnitude].elements if update.magnitude else 0
        yield (
            update.module,
            _FACTOR_BYTES * (a + (b if update.rows == "all" else b // 2) + magnitude),
        )
    for replacement in adapter.replacements:  # one adds memory only in place of a quantised weight
        new = tensors[replacement.tensor]
        old = modules[replacement.module].get(replacement.parameter)
        if old is None and replacement.module == HEAD:  # it is tied
            old = _embedding_weight(modules)
        if old and old.dtype not in _FLOATS:
            yield replacement.module, max(0, new.bytes - old.bytes)


def _embedding_weight(modules: _Modules) -> TensorInfo | None:
    weights = (each.get("weight") for key, each in modules.items() if _EMBEDDING.search(key))
    return max(filter(None, weights), key=lambda info: info.bytes, default=None)


def _with_bytes(spec: ModelSpec, added: Counter[str]) -> ModelSpec:
    by_layer: dict[int, Counter[str]] = defaultdict(Counter)
    embedding = head = other = 0
    for key, size_bytes in added.items():
        if layer := _LAYER.search(key):
            by_layer[int(layer[1])][key] = size_bytes
        elif key == HEAD:
            head += size_bytes
        elif _EMBEDDING.search(key):
            embedding += size_bytes
        else:
            other += size_bytes
    update = {
        "layers": tuple(_grown(layer, by_layer[at]) for at, layer in enumerate(spec.layers)),
        "embedding_bytes": spec.embedding_bytes + embedding,
        "head_bytes": spec.head_bytes + (head or embedding * spec.tied),
        "other_bytes": spec.other_bytes + other,
    }
    return spec.model_copy(update=update)


def _grown(layer: LayerSpec, added: Counter[str]) -> LayerSpec:
    """Each member of a tensor stage is counted as holding all the factors, an upper bound."""
    work = layer.work
    if experts := work.experts:  # a token reads only its own experts' factors
        routed = experts.weight_bytes + sum(n for key, n in added.items() if ".experts." in key)
        work = work.model_copy(
            update={"experts": experts.model_copy(update={"weight_bytes": routed})}
        )
    return layer.model_copy(
        update={"weight_bytes": layer.weight_bytes + added.total(), "work": work}
    )
