"""Whether and where an agent serves the OpenAI and Anthropic APIs."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from thunderloom.domain.base import Frozen
from thunderloom.domain.problem import Problem

DEFAULT_API_PORT = 52731

ApiKey = Annotated[str, Field(pattern=r"^[!-~]{8,256}$")]


class ApiSettings(Frozen):
    enabled: bool = False
    port: Annotated[int, Field(ge=0, le=65535)] = DEFAULT_API_PORT  # 0: any free port
    on_network: bool = False  # False: loopback only
    key: ApiKey | None = None
    default_model: str | None = None  # serves unknown model names; None: the first deployment

    @model_validator(mode="after")
    def _has_key_if_public(self) -> Self:
        if self.on_network and self.key is None:
            raise ValueError("listening on the network needs an API key")
        return self


class ApiState(Frozen):
    settings: ApiSettings
    urls: tuple[str, ...] = ()  # without /v1, loopback first; empty while it is not listening
    problem: Problem | None = None  # why it is not listening, although enabled
