"""The one reading of an adapter: each of its tensors is applied, or it is refused."""

from collections.abc import Iterator
from contextlib import contextmanager

from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.spec.adapter_files import MLX_WEIGHTS, StoredAdapter
from thunderloom.models.spec.adapters.changes import Adapter, UnsupportedAdapterError
from thunderloom.models.spec.adapters.mlx_format import read_mlx_adapter
from thunderloom.models.spec.adapters.peft_format import read_peft_adapter

_MERGE = (
    "Use the base that it was trained on, or merge it into that base with `mlx_lm.fuse` or PEFT's "
    "`merge_and_unload`, and run the result."
)


def read_adapter(stored: StoredAdapter, architecture: str) -> Adapter:
    """Raises `UnsupportedAdapterError`."""
    is_mlx = stored.file == MLX_WEIGHTS
    adapter = read_mlx_adapter(stored) if is_mlx else read_peft_adapter(stored, architecture)
    used = {change.tensor for change in adapter.replacements}
    for update in adapter.updates:
        used.update(filter(None, (update.a, update.b, update.magnitude)))
    if lacking := used - stored.tensors.keys():
        raise UnsupportedAdapterError(f"lacks the tensor {min(lacking):.200}")
    if unused := stored.tensors.keys() - used:
        raise UnsupportedAdapterError(f"has the unknown tensor {min(unused):.200}")
    if not used:
        raise UnsupportedAdapterError(f"has no tensors in {stored.file}")
    return adapter


@contextmanager
def refusing_by_name(model_name: str) -> Iterator[None]:
    """Turn an `UnsupportedAdapterError` into an error with a cause and a fix."""
    try:
        yield
    except UnsupportedAdapterError as error:
        cause = f"The adapter of {model_name} cannot be applied: it {error}."
        raise ThunderloomError.of("model", cause, _MERGE) from error
