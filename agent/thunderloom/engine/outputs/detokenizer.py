"""The detokenizer: turns one sequence's tokens into output events, and decides when it stops."""

import codecs
from time import perf_counter

from thunderloom.domain.request import Logprob, Token
from thunderloom.engine.inputs.processor import ProcessedRequest
from thunderloom.engine.outputs.parser import OutputParser
from thunderloom.engine.sampling.sampled_tokens import SampledToken
from thunderloom.protocol.worker import Ended


class IncrementalDetokenizer:
    def __init__(self, request: ProcessedRequest, sequence: int, started_s: float) -> None:
        self.sequence = sequence
        self.tokens: list[int] = []
        self.ended: Ended | None = None
        self.last_token_s = started_s
        self._request = request
        self._token_bytes = request.tokenizer_info.token_bytes
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        id_seed = f"{request.id}:{len(request.prompt.tokens)}:{sequence}"
        self._parser = OutputParser(request.prompt, id_seed)

    @property
    def can_end_reasoning(self) -> bool:
        """Whether the reply is reasoning, and is not in the middle of a character."""
        return self._parser.is_reasoning and not self._decoder.getstate()[0]

    def add(self, sampled: SampledToken) -> Token:
        request, parser, now = self._request, self._parser, perf_counter()
        latency_ms, self.last_token_s = (now - self.last_token_s) * 1000, now
        self.tokens.append(sampled.token)
        if len(self.tokens) > request.sampling.min_tokens:
            parser.stops = request.sampling.stop

        is_eos = sampled.token in request.tokenizer_info.eos_token_ids
        is_last = is_eos or len(self.tokens) >= request.max_tokens
        piece = "" if is_eos else self._decode(sampled.token)
        delta = parser.finish(piece, is_complete=is_eos) if is_last else parser.add(piece)
        if parser.stopped_by:
            self.ended = Ended(reason="stop_sequence", stop_sequence=parser.stopped_by)
        elif is_eos or parser.is_done:
            self.ended = Ended(reason="end_of_sequence")
        elif is_last:
            self.ended = Ended(reason="max_tokens")
        return Token(
            sequence=self.sequence,
            id=sampled.token,
            text=delta.text,
            reasoning=delta.reasoning,
            call_deltas=tuple(delta.call_deltas),
            tool_calls=tuple(delta.tool_calls),
            logprob=self._logprob(sampled),
            latency_ms=round(latency_ms, 3),
        )

    def _decode(self, token: int) -> str:
        is_first = len(self.tokens) == 1 and not self._request.prompt.is_continued
        data = self._token_bytes.at_start(token) if is_first else self._token_bytes[token]
        return self._decoder.decode(data)

    def _logprob(self, sampled: SampledToken) -> Logprob | None:
        def named(token: int, value: float, *top: Logprob) -> Logprob:
            data = self._token_bytes[token]
            text = data.decode(errors="replace")
            return Logprob(id=token, token=text, bytes=tuple(data), logprob=value, top=top)

        if sampled.logprob is None:
            return None
        return named(sampled.token, sampled.logprob, *(named(*other) for other in sampled.top))
