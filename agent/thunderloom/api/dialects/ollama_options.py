"""The `options` and `keep_alive` of Ollama's requests."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import BeforeValidator, ConfigDict, Field

from thunderloom.api.dialects.request import ApiBaseModel
from thunderloom.api.errors import ApiError, Json
from thunderloom.domain.on_demand import parse_duration_s
from thunderloom.domain.problem import ThunderloomError

# Each field of `Sampling` that an option sets, and that option.
OPTION_NAMES = {
    "max_tokens": "num_predict",
    "repetition_penalty": "repeat_penalty",
    **{name: name for name in ("seed", "stop", "temperature", "top_k", "top_p", "min_p")},
    **{name: name for name in ("typical_p", "presence_penalty", "frequency_penalty")},
}
# They tune llama.cpp's use of the machine, or a sampler that is off, and cannot change a reply.
_WITHOUT_EFFECT = frozenset(
    {"num_batch", "num_gpu", "main_gpu", "num_thread", "numa", "low_vram", "f16_kv", "use_mmap"}
    | {"use_mlock", "logits_all", "vocab_only", "embedding_only", "num_keep", "draft_num_predict"}
    | {"mirostat_tau", "mirostat_eta", "penalize_newline"}
)


def _as_seconds(given: object) -> object:
    try:
        return parse_duration_s(given) if isinstance(given, str) else given
    except ThunderloomError as error:
        raise ValueError(str(error)) from None


KeepAlive = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_as_seconds)]


class Options(ApiBaseModel):
    model_config = ConfigDict(extra="allow")

    num_ctx: Annotated[int, Field(ge=0)] = 0
    repeat_last_n: int = -1
    mirostat: int = 0
    tfs_z: float = 1.0

    def sampling_fields(self) -> Json:
        given = self.model_extra or {}
        fields = {name: given[option] for name, option in OPTION_NAMES.items() if option in given}
        if self.mirostat:
            raise ApiError(400, "Mirostat is not supported. Use min_p.", "options.mirostat")
        if self.tfs_z != 1:
            raise ApiError(400, "Tail-free sampling is not supported. Use min_p.", "options.tfs_z")
        if self.repeat_last_n == 0:
            fields |= {"repetition_penalty": 1}
        elif self.repeat_last_n > 0 and fields.get("repetition_penalty", 1) != 1:
            message = "The penalty covers the whole context. Use -1 for that, or 0 for no penalty."
            raise ApiError(400, message, "options.repeat_last_n")
        for name, least in (("max_tokens", 1), ("seed", 0), ("top_k", 0)):  # below it: no setting
            if type(value := fields.get(name)) is int and value < least:
                fields[name] = 0 if name == "top_k" else None
        if fields.get("top_p") == 0:
            fields |= {"top_p": None, "top_k": 1}
        if isinstance(stop := fields.get("stop"), str):
            fields["stop"] = [stop]
        return fields

    def left_out(self) -> Iterator[str]:
        """Ollama, too, answers in spite of an option that it does not know."""
        for name in sorted((self.model_extra or {}).keys() - OPTION_NAMES.values()):
            yield f"the option {name}" if name in _WITHOUT_EFFECT else "an unknown option"
