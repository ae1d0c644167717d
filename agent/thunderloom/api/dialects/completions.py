"""OpenAI's Completions: a raw prompt, with no chat template."""

from collections.abc import Sequence
from itertools import accumulate
from typing import ClassVar

from pydantic import field_validator

from thunderloom.api.dialects.choices import ChoicesEncoder, StreamOptions
from thunderloom.api.dialects.request import ApiRequest
from thunderloom.api.dialects.translation import Translation
from thunderloom.api.errors import ApiError, Json
from thunderloom.domain.request import Logprob, Result, Token


class CompletionRequest(ApiRequest):
    FIELD_NAMES: ClassVar = {"num_sequences": ("n", "num_sequences"), "messages": ("prompt",)}
    REFUSED_FIELDS: ClassVar = {
        "echo": "The prompt cannot be echoed or scored.",
        "suffix": "Put the model's own fill-in-the-middle markers in the prompt.",
    }

    prompt: str | tuple[int, ...]
    best_of: int = 1
    stream_options: StreamOptions = StreamOptions()

    @field_validator("prompt", mode="before")
    @classmethod
    def _is_one_prompt(cls, prompt: object) -> object:
        match prompt:
            case [str() | list() as only]:  # a batch of one
                prompt = only
        is_ids = isinstance(prompt, list) and all(isinstance(item, int) for item in prompt)
        if not (isinstance(prompt, str) or is_ids):
            raise ValueError("Input should be one prompt, as a string or a list of token ids")
        if isinstance(prompt, list) and (lowest := min(prompt, default=0)) < 0:
            raise ValueError(f"{lowest} is not a token id, since those start at 0")
        return prompt

    def encoder(self, model: str) -> "CompletionEncoder":
        return CompletionEncoder(model, self.stream_options)

    def _request_fields(self, translation: Translation) -> Json:
        if self.best_of not in (1, self._sampling_fields().get("num_sequences")):
            raise ApiError(400, "Use num_beams to search for the likeliest reply.", "best_of")
        return {"prompt": self.prompt}


class CompletionEncoder(ChoicesEncoder):
    ID_PREFIX, OBJECT, CHUNK_OBJECT = "cmpl-", "text_completion", "text_completion"
    EMPTY_DELTA: ClassVar = {"text": ""}

    _offset = 0  # of the next token, within its sequence

    def _full_choice(self, result: Result) -> Json:
        return {"text": result.text, "logprobs": _describe_logprobs(result.logprobs, 0)}

    def _first_delta(self) -> Json:
        self._offset = 0
        return self.EMPTY_DELTA

    def _delta(self, token: Token) -> Json:
        logprobs = _describe_logprobs([token.logprob] if token.logprob else [], self._offset)
        self._offset += len(token.logprob.token) if token.logprob else 0
        return {"text": token.text, "logprobs": logprobs}


def _describe_logprobs(logprobs: Sequence[Logprob], offset: int) -> Json | None:
    if not logprobs:
        return None
    tokens = [item.token for item in logprobs]
    return {
        "tokens": tokens,
        "token_logprobs": [item.logprob for item in logprobs],
        "top_logprobs": [{top.token: top.logprob for top in item.top} for item in logprobs],
        "text_offset": list(accumulate(map(len, tokens[:-1]), initial=offset)),
    }
