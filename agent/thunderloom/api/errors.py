"""The API's errors, in OpenAI's, Anthropic's and Ollama's formats."""

from collections.abc import Mapping
from typing import Any, Self

from thunderloom.domain.problem import ProblemCode, ThunderloomError

Json = dict[str, Any]

_STATUSES: Mapping[ProblemCode, int] = {
    "input": 400,
    "too_long": 400,
    "bad_call": 502,
    "embedding": 400,
    "busy": 429,
    "memory": 503,
    "slow_device": 503,
    "internet": 404,
    "unreachable": 503,
    "worker": 503,
    "stopped": 503,
}
_KINDS = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}
_OPENAI_CODES = {401: "invalid_api_key", 404: "model_not_found", 429: "rate_limit_exceeded"}


class ApiError(Exception):
    def __init__(self, status: int, message: str, field: str | None = None) -> None:
        """`field` is the name that the client used."""
        super().__init__(f"{field}: {message}" if field else message)
        self.reason = message
        self.status = status
        self.field = field

    @classmethod
    def of(cls, error: ThunderloomError, field: str | None = None) -> Self:
        status = 400 if field and error.code == "memory" else _STATUSES.get(error.code, 500)
        return cls(status, str(error), field)

    @property
    def is_server_error(self) -> bool:
        return self.status >= 500

    def for_client(self, path: str, headers: Mapping[str, str]) -> Json:
        if path.startswith("/api/"):
            return self.for_ollama()
        is_anthropic = path.startswith("/v1/messages") or "anthropic-version" in headers
        return self.for_anthropic() if is_anthropic else self.for_openai()

    def for_openai(self) -> Json:
        kind = self._kind("server_error")
        code = _OPENAI_CODES.get(self.status) if self.status != 404 or self.field else None
        return {"error": {"message": str(self), "type": kind, "param": self.field, "code": code}}

    def for_anthropic(self) -> Json:
        return {"type": "error", "error": {"type": self._kind("api_error"), "message": str(self)}}

    def for_ollama(self) -> Json:
        return {"error": str(self)}

    def _kind(self, server_kind: str) -> str:
        return (
            server_kind
            if self.is_server_error
            else _KINDS.get(self.status, "invalid_request_error")
        )


class ContextOverflowError(ApiError):
    """The prompt exceeds the context.

    Coding agents match each vendor's exact wording of this error, and then compact the
    conversation.
    """

    def __init__(self, field: str, prompt_length: str, context_tokens: int) -> None:
        """`prompt_length` includes its unit, since a huge prompt is refused before tokenizing."""
        super().__init__(400, "The prompt is too long.", field)
        self._prompt_length = prompt_length
        self._context_tokens = context_tokens

    def for_openai(self) -> Json:
        message = (
            f"This model's maximum context length is {self._context_tokens} tokens. However, your "
            f"messages resulted in {self._prompt_length}. Your input exceeds the context window: "
            "shorten it, or deploy with a longer context."
        )
        overflow = {"message": message, "code": "context_length_exceeded"}
        return {"error": super().for_openai()["error"] | overflow}

    def for_anthropic(self) -> Json:
        message = f"prompt is too long: {self._prompt_length} > {self._context_tokens} maximum"
        return ApiError(400, message).for_anthropic()

    def for_ollama(self) -> Json:
        limit = f"{self._prompt_length} > {self._context_tokens}"
        fix = "Shorten it, or raise options.num_ctx."
        return {"error": f"{self.field}: the input exceeds the context length: {limit}. {fix}"}
