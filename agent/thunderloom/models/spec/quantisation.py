"""How a checkpoint's weights are quantised, by its config. Pure."""

from thunderloom.domain.model import Quantisation
from thunderloom.models.spec.dimensions import ModelDims

_FOREIGN_QUANTISATIONS = {  # other libraries' formats that mlx-lm keeps packed
    "mxfp4": Quantisation(bits=4, group_size=32, mode="mxfp4"),
    "mxfp8": Quantisation(bits=8, group_size=32, mode="mxfp8"),
    "pack-quantized": Quantisation(bits=4, group_size=32),
    "mxfp4-pack-quantized": Quantisation(bits=4, group_size=32, mode="mxfp4"),
    "nvfp4-pack-quantized": Quantisation(bits=4, group_size=16, mode="nvfp4"),
}


def quantisation_of(dims: ModelDims) -> Quantisation | None:
    if settings := dims.settings.get("quantization"):
        return Quantisation.model_validate(settings)
    released = dims.settings.get("quantization_config") or {}
    method = released.get("quant_method")
    if method in ("awq", "gptq"):
        return Quantisation(
            bits=released.get("bits", 4), group_size=released.get("group_size", 128)
        )
    return _FOREIGN_QUANTISATIONS.get(
        str(released.get("format") if method == "compressed-tensors" else method)
    )
