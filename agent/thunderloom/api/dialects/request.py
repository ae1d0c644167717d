"""The base classes of every dialect's request body."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self, TypeAlias, TypeVar

from pydantic import BaseModel, ConfigDict, FailFast, Field, ValidationError, model_validator

from thunderloom.api.dialects.encoder import ReplyEncoder
from thunderloom.api.dialects.translation import Translation
from thunderloom.api.errors import ApiError, Json
from thunderloom.domain.request import Request
from thunderloom.domain.sampling import Sampling

_T = TypeVar("_T")
# Without `FailFast`, a list of a million bad items would cost a million errors.
Many: TypeAlias = Annotated[tuple[_T, ...], FailFast()]
ToolName = Annotated[str, Field(max_length=256)]

# vLLM's fields, which would change the reply.
_FOREIGN_FIELDS = (
    *("guided_json", "guided_regex", "guided_choice", "guided_grammar", "structured_outputs"),
    *("stop_token_ids", "ignore_eos", "bad_words", "allowed_token_ids", "prompt_logprobs"),
    *("include_stop_str_in_output", "truncate_prompt_tokens", "chat_template", "documents"),
)

_JSON_MESSAGES = {
    "model_type": "Input should be an object",
    "dict_type": "Input should be an object",
    "tuple_type": "Input should be a valid list",
}


class ApiBaseModel(BaseModel):
    """Part of a client's JSON. Unknown fields are ignored, and null is the same as absent."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {name: value for name, value in given.items() if value is not None}


class ApiBody(ApiBaseModel):
    """A request's body."""

    # Fields that are refused, since ignoring them would change the request, each with its message.
    REFUSED_FIELDS: ClassVar[Mapping[str, str]] = {}

    model: str = ""

    @classmethod
    def read(cls, body: Json) -> Self:
        foreign = dict.fromkeys(_FOREIGN_FIELDS, "This field is not supported.")
        for name, reason in {**foreign, **cls.REFUSED_FIELDS}.items():
            if body.get(name):
                raise ApiError(400, reason, name)
        try:
            return cls.model_validate(body)
        except ValidationError as error:
            raise ApiError(400, *_first_error(error)) from error


class ApiRequest(ApiBody):
    """A request for a reply. `Sampling` validates its own fields, so no dialect declares them."""

    model_config = ConfigDict(extra="allow")

    # This dialect's names for the fields of `Request` and `Sampling`, where they differ.
    FIELD_NAMES: ClassVar[Mapping[str, tuple[str, ...]]] = {}

    stream: bool = False
    cache_salt: str | None = None

    @property
    def context_tokens(self) -> int | None:
        """The least context with which the model must be loaded."""
        return None

    @property
    def keep_alive_s(self) -> float | None:
        return None

    def to_request(self, translation: Translation) -> Request:
        try:
            sampling = Sampling(**self._sampling_fields())
            fields = self._request_fields(translation)
            if translation.pictures:
                fields["messages"] = translation.with_pictures(fields["messages"])
            return Request(sampling=sampling, cache_salt=self.cache_salt, **fields)
        except ValidationError as error:
            message, field = _first_error(error)
            if not field:  # a rule on two fields: its message starts with the field at fault
                field, _, message = message.partition(" ")
            words = (
                self.client_field_name(word) if "_" in word else word for word in message.split(" ")
            )
            raise ApiError(400, " ".join(words), self.client_field_name(field)) from error

    def client_field_name(self, field: str) -> str:
        """The client's name for a field of `Request`, such as `sampling.max_tokens`."""
        name = field.removeprefix("sampling.").partition(".")[0]
        names = self.FIELD_NAMES.get(name, (name,))
        return next((item for item in names if item in self.model_fields_set), names[0])

    @abstractmethod
    def encoder(self, model: str) -> ReplyEncoder: ...

    @abstractmethod
    def _request_fields(self, translation: Translation) -> Json:
        """The fields of its `Request`, other than `sampling`."""

    def _sampling_fields(self) -> Json:
        given = self.model_extra or {}
        client_names = {name: self.client_field_name(name) for name in Sampling.model_fields}
        settings = {
            name: given[client_name]
            for name, client_name in client_names.items()
            if client_name in given
        }
        if isinstance(stop := settings.get("stop"), str):
            settings["stop"] = [stop] if stop else []
        if type(seed := settings.get("seed")) is int:  # OpenAI's may be negative
            settings["seed"] = seed % (1 << 63)
        if settings.get("top_p") == 0:  # the vendors allow it, and it leaves one token
            settings |= {"top_p": None, "top_k": 1}
        return settings


def _first_error(error: ValidationError) -> tuple[str, str]:
    """The message and the field of the first validation error."""
    first = error.errors(include_input=False)[0]
    message = _JSON_MESSAGES.get(first["type"]) or first["msg"].removeprefix("Value error, ")
    return message, ".".join(map(str, first["loc"]))
