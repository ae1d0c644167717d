"""The envelope that Chat Completions and Completions share: one choice per sequence, and usage."""

import time
from abc import abstractmethod
from typing import ClassVar

from thunderloom.api.dialects.encoder import Frames, ReplyEncoder, frame, new_id
from thunderloom.api.dialects.request import ApiBaseModel
from thunderloom.api.errors import ApiError, Json
from thunderloom.domain.request import Finished, Prefill, Result, Token


class StreamOptions(ApiBaseModel):
    include_usage: bool = False


class ChoicesEncoder(ReplyEncoder):
    ID_PREFIX: ClassVar[str]
    OBJECT: ClassVar[str]
    CHUNK_OBJECT: ClassVar[str]
    EMPTY_DELTA: ClassVar[Json]

    def __init__(self, model: str, options: StreamOptions) -> None:
        super().__init__()
        self._options = options
        self._envelope = {"id": new_id(self.ID_PREFIX), "created": int(time.time()), "model": model}
        self._results: list[Result] = []

    def end(self) -> Frames:
        if self._options.include_usage:
            yield self._chunk(choices=[], usage=self._usage())
        yield b"data: [DONE]\n\n"

    def body(self) -> Json:
        choices = [
            _choice(index, self._full_choice(result), result)
            for index, result in enumerate(self._results)
        ]
        return self._envelope | {"object": self.OBJECT, "choices": choices, "usage": self._usage()}

    def keep_alive(self) -> Frames:
        yield b": keep-alive\n\n"

    def fail(self, error: ApiError) -> Frames:
        yield frame(error.for_openai())

    @abstractmethod
    def _full_choice(self, result: Result) -> Json:
        """The choice of a finished sequence, for a response that is not streamed."""

    @abstractmethod
    def _first_delta(self) -> Json:
        """The first delta of a streamed choice."""

    @abstractmethod
    def _delta(self, token: Token) -> Json:
        """The delta that one token adds to a streamed choice."""

    def _begin(self, prefill: Prefill | None) -> Frames:
        yield self._choice_chunk(self._first_delta())

    def _token(self, token: Token) -> Frames:
        if token.text or token.reasoning or token.logprob:
            yield self._choice_chunk(self._delta(token))

    def _finish(self, finished: Finished) -> Frames:
        yield self._chunk(choices=[_choice(finished.sequence, self.EMPTY_DELTA, finished.result)])
        self._results.append(finished.result)

    def _choice_chunk(self, contents: Json) -> bytes:
        return self._chunk(choices=[_choice(len(self._results), contents)])

    def _chunk(self, **fields: object) -> bytes:
        return frame(self._envelope | {"object": self.CHUNK_OBJECT} | fields)

    def _usage(self) -> Json:
        first = self._results[0]
        completion_tokens = sum(result.completion_tokens for result in self._results)
        return {
            "prompt_tokens": first.prompt_tokens,
            "completion_tokens": completion_tokens,
            "total_tokens": first.prompt_tokens + completion_tokens,
            "prompt_tokens_details": {"cached_tokens": first.cached_tokens},
        }


def _choice(index: int, contents: Json, result: Result | None = None) -> Json:
    reason = _finish_reason(result) if result else None
    return {"index": index, "logprobs": None, "finish_reason": reason} | contents


def _finish_reason(result: Result) -> str:
    if result.finish_reason == "max_tokens":
        return "length"
    return "tool_calls" if result.tool_calls else "stop"
