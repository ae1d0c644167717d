"""Settings that change a model's arithmetic, and that neither the library nor a patch applies."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING

from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.spec.dimensions import ModelDims
from thunderloom.models.spec.rotary import rotaries

if TYPE_CHECKING:
    from thunderloom.models.spec.config import ModelConfig

_ROPE_KINDS = ("default", "dynamic", "linear", "llama3", "longrope", "proportional", "yarn")
_VENDOR_ROPE_KINDS = ("deepseek_yarn", "telechat3-yarn")


def require_supported_settings(config: "ModelConfig", model_name: str) -> None:
    """Raises with the name of the first setting that would be ignored."""
    for name, value in _unsupported(config.dims):
        cause = (
            f"{model_name}'s config.json sets {name} to {json.dumps(value):.60}, "
            f"which Thunderloom cannot apply to a {config.architecture} model."
        )
        fix = "Choose another version of the model: without the setting, it would answer wrongly."
        raise ThunderloomError.of("model", cause, fix)


def _unsupported(dims: ModelDims) -> Iterator[tuple[str, object]]:
    for rotary in rotaries(dims.settings).values():
        if rotary.kind not in _ROPE_KINDS + _VENDOR_ROPE_KINDS:
            yield "the rope_type of rope_scaling", rotary.kind
