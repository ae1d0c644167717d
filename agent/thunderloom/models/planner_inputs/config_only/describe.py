"""Builds a spec for any model reference: from real headers if there are any, else its config."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from thunderloom.domain.catalogue import CatalogueEntry, CatalogueVariant
from thunderloom.domain.model import ModelSource, ModelSpec
from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.adapter_base import base_reference, explaining_base, on_base
from thunderloom.models.catalogue import find_planning_model, planning_models
from thunderloom.models.local.store import LocalStore
from thunderloom.models.planner_inputs.config_only.families import FAMILIES
from thunderloom.models.planner_inputs.config_only.recorded_shapes import recorded_shapes
from thunderloom.models.planner_inputs.config_only.weight_format import (
    WeightFormat,
    check_bits,
    with_bits,
    with_module_bits,
)
from thunderloom.models.planner_inputs.config_only.weight_shapes import WeightShapes, weight_shapes
from thunderloom.models.references import nearest_names, resolve_reference
from thunderloom.models.spec.checkpoint import WEIGHT_FILES, Checkpoint, read_checkpoint, read_json
from thunderloom.models.spec.config import read_config
from thunderloom.models.spec.describe import describe_checkpoint, main_dtype
from thunderloom.models.spec.dimensions import ModelDims
from thunderloom.models.spec.from_manifest import checkpoint_from_manifest
from thunderloom.models.spec.vision import describe_vision, estimate_vision
from thunderloom.protocol.home import Home


def describe_for_planning(reference: str, bits: str | None = None) -> ModelSpec:
    """Blocks. `bits` is one of `BITS`, or None to keep the weights as the config says."""
    return describe_with_config(reference, bits)[0]


def describe_variant(entry: CatalogueEntry, variant: CatalogueVariant) -> ModelSpec:
    """Describe a variant from the catalogue alone, without the disk or the network."""
    source = ModelSource(ref=variant.ref)
    checkpoint = Checkpoint(_config_of(entry, variant), {})
    spec = describe_checkpoint(source, _converted(source, checkpoint, variant.bits), on_disk=False)
    return _with_vision(spec, checkpoint)


def describe_with_config(reference: str, bits: str | None) -> tuple[ModelSpec, dict[str, Any]]:
    bits = check_bits(bits)
    source, found, on_disk = _find_with_base(reference.strip())
    try:
        wanted = found if found.tensors and bits is None else _converted(source, found, bits)
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
        cause = f"{source.name}'s config.json does not give the model's size: {error}."
        raise ThunderloomError.of("model", cause, "Use the model's own config.json.") from error
    spec = describe_checkpoint(source, wanted, on_disk and wanted is found)
    return _with_vision(spec, found), wanted.config


def _with_vision(spec: ModelSpec, found: Checkpoint) -> ModelSpec:
    """A conversion leaves the tower as it is. With no tensors, its size is estimated."""
    stored = describe_vision(found.config, found.tensors)
    return spec.model_copy(
        update={"vision": stored if found.tensors else estimate_vision(found.config)}
    )


def _config_of(entry: CatalogueEntry, variant: CatalogueVariant | None) -> dict[str, Any]:
    if not (variant and variant.module_bits):
        return entry.config
    shapes = _shapes(ModelSource(ref=entry.name), read_config(entry.config, entry.name).dims)
    return with_module_bits(entry.config, shapes, variant.module_bits)


def _converted(source: ModelSource, found: Checkpoint, bits: str | None) -> Checkpoint:
    """The checkpoint converted to `bits`, or `found` itself if its tensors already match."""
    config = found.config
    dims = read_config(config, source.name).dims
    stored = WeightFormat.of(dims)
    if found.tensors:
        stored = replace(stored, dtype=main_dtype(found.tensors.values()))
    if bits and bits != stored.bits:
        config = with_bits(config, bits, stored.dtype)
    elif found.tensors:
        return found
    if found.tensors and stored.quantisation is None:
        shapes = {name: info.shape for name, info in found.tensors.items()}
    else:
        shapes = _shapes(source, dims)
    tensors = WeightFormat.of(read_config(config, source.name).dims).store(shapes)
    return replace(found, config=config, tensors=tensors)


def _shapes(source: ModelSource, dims: ModelDims) -> WeightShapes:
    if family := FAMILIES.get(dims.architecture):
        return weight_shapes(dims, family)
    if shapes := recorded_shapes(source.ref):
        return shapes
    cause = f"{source.name} is a {dims.architecture} model, whose size its config does not give."
    fix = "Give its Hugging Face id, or a folder with its weights, in the bits that you want."
    raise ThunderloomError.of("model", cause, fix)


def _find(text: str) -> tuple[ModelSource, Checkpoint, bool]:
    """The source, its checkpoint (with no tensors if config-only), and whether it is on disk."""
    built_in = find_planning_model(text)
    if built_in and not Path(text).is_dir():
        # Prefer a downloaded copy, because profiles are keyed by its fingerprint.
        here = _on_disk(ModelSource(ref=built_in.ref)) if built_in.variants else None
        config = _config_of(built_in, next(iter(built_in.variants), None))
        return here or (ModelSource(ref=built_in.name), Checkpoint(config, {}), False)
    source = ModelSource(ref=_resolve(text))
    if source.is_folder:
        return source, *_read_folder(Path(source.ref))
    from thunderloom.models.hub.client import read_remote  # slow, and the window must not wait

    return _on_disk(source) or (*read_remote(source.ref), False)


def _find_with_base(text: str) -> tuple[ModelSource, Checkpoint, bool]:
    source, found, on_disk = _find(text)
    if not (found.needs_base and (adapter := found.adapter)):
        return source, found, on_disk
    reference = base_reference(source, adapter)
    with explaining_base(source, adapter, reference):
        _, base, is_base_on_disk = _find(reference)
        return source, on_base(found, base), on_disk and is_base_on_disk


def _resolve(text: str) -> str:
    if Path(text).name == "config.json" and Path(text).expanduser().is_file():
        text = str(Path(text).parent)
    try:
        return resolve_reference(text)
    except ThunderloomError as error:
        names = nearest_names(text, [model.name for model in planning_models()])
        fix = f"Use a folder with a config.json, a Hugging Face id, or a name such as {names}."
        raise ThunderloomError.of("model", error.problems[0].cause, fix) from error


def _read_folder(folder: Path) -> tuple[Checkpoint, bool]:
    if any(folder.glob(WEIGHT_FILES)):
        return read_checkpoint(folder), True
    try:
        return Checkpoint(read_json(folder / "config.json"), {}), False
    except OSError as error:
        cause = f"{folder / 'config.json'} cannot be read: {error.strerror}."
        raise ThunderloomError.of("model", cause, "Choose the folder that holds it.") from error


def _on_disk(source: ModelSource) -> tuple[ModelSource, Checkpoint, bool] | None:
    """Look in the store. A partial copy is enough, since its manifest has every header."""
    if copy := LocalStore(Home.default()).find(source):
        return copy.source, checkpoint_from_manifest(copy.manifest), copy.is_whole
    return None
