"""Requests for embeddings: OpenAI's, Ollama's, and Ollama's older one."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from thunderloom.api.dialects.ollama_options import KeepAlive, Options
from thunderloom.api.dialects.request import ApiBody, Many
from thunderloom.api.errors import Json
from thunderloom.domain.embedding import MAX_INPUTS, decode_vector


def _as_texts(given: object) -> object:
    items = given if isinstance(given, list) else [given]
    if any(isinstance(item, int | list) for item in items):
        raise ValueError(
            "Send text, since a client's token ids are seldom this model's. "
            "With LangChain, set check_embedding_ctx_length=False"
        )
    return items


_Count = Field(max_length=MAX_INPUTS)
_Text = Annotated[str, Field(min_length=1)]


@dataclass(frozen=True)
class Embedded:
    model: str
    vectors: list[str]
    tokens: int
    total_ms: float
    load_ms: float


class EmbeddingBody(ApiBody):
    INPUT_FIELD: ClassVar[str] = "input"

    @property
    @abstractmethod
    def texts(self) -> tuple[str, ...]:
        """With none, the model is only loaded."""

    @abstractmethod
    def settings(self) -> Json:
        """The other fields of its `EmbedRequest`."""

    @abstractmethod
    def reply(self, embedded: Embedded) -> Json: ...


class OpenAIEmbeddingRequest(EmbeddingBody):
    input: Annotated[Many[_Text], _Count, Field(min_length=1), BeforeValidator(_as_texts)]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Annotated[int, Field(ge=1)] | None = None

    @property
    def texts(self) -> tuple[str, ...]:
        return self.input

    def settings(self) -> Json:
        return {"dimensions": self.dimensions}

    def reply(self, embedded: Embedded) -> Json:
        encode: Any = decode_vector if self.encoding_format == "float" else str
        data = [
            {"object": "embedding", "index": index, "embedding": encode(vector)}
            for index, vector in enumerate(embedded.vectors)
        ]
        usage = {"prompt_tokens": embedded.tokens, "total_tokens": embedded.tokens}
        return {"object": "list", "data": data, "model": embedded.model, "usage": usage}


class OllamaEmbedRequest(EmbeddingBody):
    input: Annotated[Many[str], _Count, BeforeValidator(lambda x: _as_texts(x or []))] = ()
    truncate: bool = True
    dimensions: Annotated[int, Field(ge=0)] = 0
    keep_alive: KeepAlive | None = None
    options: Options = Options()

    @property
    def texts(self) -> tuple[str, ...]:
        return self.input

    def settings(self) -> Json:
        return {
            "truncate": self.truncate,
            "max_tokens": self.options.num_ctx or None,
            "dimensions": self.dimensions or None,
            "keep_alive_s": self.keep_alive,
        }

    def reply(self, embedded: Embedded) -> Json:
        return {
            "model": self.model,
            "embeddings": list(map(decode_vector, embedded.vectors)),
            "total_duration": round(embedded.total_ms * 1e6),
            "load_duration": round(embedded.load_ms * 1e6),
            "prompt_eval_count": embedded.tokens,
        }


class OllamaEmbeddingsRequest(OllamaEmbedRequest):
    INPUT_FIELD = "prompt"

    prompt: str = ""
    truncate: bool = False

    @property
    def texts(self) -> tuple[str, ...]:
        return (self.prompt,) if self.prompt else ()

    def reply(self, embedded: Embedded) -> Json:
        return {"embedding": decode_vector(embedded.vectors[0]) if embedded.vectors else []}
