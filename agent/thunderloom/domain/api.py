"""Whether and where an agent serves the OpenAI, Anthropic and Ollama APIs."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from thunderloom.domain.base import Frozen
from thunderloom.domain.problem import Problem

DEFAULT_API_PORT = 52731
DEFAULT_IDLE_UNLOAD_S = 15 * 60.0

ApiKey = Annotated[str, Field(pattern=r"^[!-~]{8,256}$")]
# A scheme and a host, as a browser sends it. A last * stands for any browser extension's id.
Origin = Annotated[str, Field(pattern=r"^([a-z][a-z0-9+.-]*://[^/\s*]+|[a-z-]+-extension://\*)$")]


class ApiSettings(Frozen):
    enabled: bool = False
    port: Annotated[int, Field(ge=0, le=65535)] = DEFAULT_API_PORT  # 0: any free port
    on_network: bool = False  # False: loopback only
    key: ApiKey | None = None
    default_model: str | None = None  # for requests that name none; None: the first deployment
    allowed_origins: Annotated[tuple[Origin, ...], Field(max_length=32)] = ()  # beside this Mac's
    on_demand: bool = False  # a request may load a stored model
    # For a model that was loaded on demand, through the API or the chat. None: never.
    idle_unload_s: Annotated[float, Field(ge=0)] | None = DEFAULT_IDLE_UNLOAD_S

    @model_validator(mode="after")
    def _has_key_if_public(self) -> Self:
        if self.on_network and self.key is None:
            raise ValueError("listening on the network needs an API key")
        return self


class ApiExposure(Frozen):
    """To whom a Mac's API is open. Every Mac sees this, so it holds no key."""

    port: int
    on_network: bool
    needs_key: bool
    is_temporary: bool  # it closes when `thunderloom serve` ends

    def __str__(self) -> str:
        where = "the network" if self.on_network else "programs on that Mac"
        key = "with the key" if self.needs_key else "without a key"
        return f"port {self.port} is open to {where}, {key}" + ", until `serve` ends" * (
            self.is_temporary
        )


class RequestRecord(Frozen):
    started_s: float  # Unix time
    route: str
    client: str  # the product in its User-Agent header
    model: str | None = None
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    output_tokens: int = 0
    first_token_ms: float | None = None
    total_ms: float | None = None  # None while it runs
    outcome: str = ""
    is_error: bool = False
    left_out: tuple[str, ...] = ()  # what it asked for and did not get


class ApiState(Frozen):
    settings: ApiSettings
    urls: tuple[str, ...] = ()  # without /v1, loopback first; empty while it is not listening
    problem: Problem | None = None  # why it is not listening, although enabled
    recent: tuple[RequestRecord, ...] = ()  # newest first
