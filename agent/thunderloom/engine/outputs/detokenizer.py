"""The detokenizer: turns one sequence's tokens into output events, and decides when it stops."""

from time import perf_counter

from thunderloom.domain.request import FinishReason, Logprob, Token
from thunderloom.engine.inputs.processor import ProcessedRequest
from thunderloom.engine.outputs.parser import OutputParser, ParsedDelta
from thunderloom.engine.sampling.sampled_tokens import SampledToken
from thunderloom.protocol.worker import Ended


class IncrementalDetokenizer:
    def __init__(self, request: ProcessedRequest, sequence: int, started_s: float) -> None:
        self.sequence = sequence
        self.tokens: list[int] = []
        self.ended: Ended | None = None
        self._request = request
        self.last_token_s = started_s
        self._stream = request.tokenizer_info.tokenizer.detokenizer
        self._parser = OutputParser(request.prompt.chat_format)
        self._parser.add(request.prompt.opening)

    @property
    def is_answering(self) -> bool:
        return self._parser.state in ("start", "text")

    def add(self, sampled: SampledToken) -> Token:
        request, now = self._request, perf_counter()
        latency_ms, self.last_token_s = (now - self.last_token_s) * 1000, now
        self.tokens.append(sampled.token)
        if len(self.tokens) > request.sampling.min_tokens:
            self._parser.stops = request.sampling.stop
        is_eos = sampled.token in request.tokenizer_info.eos_token_ids
        if not is_eos and sampled.token < request.tokenizer_info.tokenizer_size:
            self._stream.add_token(sampled.token)
        reason: FinishReason | None = None
        if is_eos or len(self.tokens) >= request.max_tokens:
            reason = "end_of_sequence" if is_eos else "max_tokens"
            delta = self._flush(is_complete=is_eos)
        else:
            delta = self._parser.add(self._stream.last_segment)
        if stop := self._parser.stopped_by:
            self.ended = Ended(reason="stop_sequence", stop_sequence=stop)
        elif reason:
            self.ended = Ended(reason=reason)
        return Token(
            sequence=self.sequence,
            id=sampled.token,
            text=delta.text,
            reasoning=delta.reasoning,
            tool_calls=tuple(delta.tool_calls),
            logprob=self._logprob(sampled),
            latency_ms=round(latency_ms, 3),
        )

    def cancel(self) -> Ended:
        rest = self._flush(is_complete=False)
        return Ended(reason="cancelled", text=rest.text, reasoning=rest.reasoning)

    def _flush(self, is_complete: bool) -> ParsedDelta:
        self._stream.finalize()
        # The reply may end in the middle of a character.
        return self._parser.finish(self._stream.last_segment.rstrip("\ufffd"), is_complete)

    def _logprob(self, sampled: SampledToken) -> Logprob | None:
        tokenizer_info = self._request.tokenizer_info

        def named(token: int, value: float, *top: Logprob) -> Logprob:
            text = (
                tokenizer_info.tokenizer.decode([token])
                if token < tokenizer_info.tokenizer_size
                else ""
            )
            return Logprob(id=token, token=text, logprob=value, top=top)

        if sampled.logprob is None:
            return None
        return named(sampled.token, sampled.logprob, *(named(*other) for other in sampled.top))
