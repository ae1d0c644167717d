"""Finds the base model that an adapter's config names. Blocks."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from thunderloom.domain.model import ModelSource
from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.references import resolve_reference
from thunderloom.models.spec.adapter_files import ADAPTER_CONFIG, MLX_WEIGHTS, StoredAdapter
from thunderloom.models.spec.checkpoint import Checkpoint


def base_reference(source: ModelSource, adapter: StoredAdapter) -> str:
    """The base's folder or Hub id. As in mlx-lm and PEFT, a folder that exists wins."""
    for folder in base_folders(source, adapter):
        if os.path.isdir(folder):  # noqa: PTH112 (Path raises for a name that is too long)
            return resolve_reference(folder)
    name, revision = _base_name(source, adapter), adapter.config.get("revision") or "main"
    if name.count("/") != 1 or name.startswith(("/", "~", ".")):
        cause = (
            f"The adapter {source.name} was trained on {name[:200]}, which is not a folder here."
        )
        raise ThunderloomError.of("model", cause, _name_it(adapter))
    return resolve_reference(f"hf://{name}/tree/{revision}")


def base_folders(source: ModelSource, adapter: StoredAdapter) -> list[str]:
    """Where the base may be, the likeliest first.

    A relative path was relative to where the training ran, which is usually above the adapter.
    """
    name = Path(_base_name(source, adapter))
    with suppress(RuntimeError):  # no such user
        name = name.expanduser()
    if name.is_absolute():
        return [os.path.normpath(name)]
    own = Path(source.ref)
    starts = (*own.parents, own) if source.is_folder else ()
    return [path for start in starts if (path := os.path.normpath(start / name)) != source.ref]


def on_base(adapter: Checkpoint, base: Checkpoint) -> Checkpoint:
    """The checkpoint that the base would be with the adapter saved beside it."""
    if base.adapter:
        cause = "It has an adapter of its own, and adapters cannot be stacked."
        raise ThunderloomError.of("model", cause, "Merge that adapter with `mlx_lm.fuse`.")
    return replace(base, adapter=adapter.adapter)


@contextmanager
def explaining_base(source: ModelSource, adapter: StoredAdapter, base: str) -> Iterator[None]:
    """Say why an error is about `base`, a model that the person never named."""
    try:
        yield
    except ThunderloomError as error:
        first, *others = error.problems
        cause = f"The adapter {source.name} runs on {base}. {first.cause}"
        fix = f'{first.fix} Or change "{_base_setting(adapter)}" in {ADAPTER_CONFIG}.'
        explained = first.model_copy(update={"cause": cause, "fix": fix})
        raise ThunderloomError(explained, *others) from error


def _base_name(source: ModelSource, adapter: StoredAdapter) -> str:
    name = adapter.config.get(_base_setting(adapter))
    if not isinstance(name, str) or not name.strip() or "\0" in name:
        cause = f"{source.name} is only an adapter, and its {ADAPTER_CONFIG} names no base model."
        raise ThunderloomError.of("model", cause, _name_it(adapter))
    return name.strip()


def _base_setting(adapter: StoredAdapter) -> str:
    return "model" if adapter.file == MLX_WEIGHTS else "base_model_name_or_path"


def _name_it(adapter: StoredAdapter) -> str:
    setting = _base_setting(adapter)
    return f'Set "{setting}" in {ADAPTER_CONFIG} to the base model\'s folder or Hugging Face id.'
