"""A request's output so far, and the `Result` that it adds up to. Pure: time is passed in."""

from thunderloom.domain.plan import Plan
from thunderloom.domain.request import Finished, Interrupted, Prefill, Result, Token
from thunderloom.protocol.worker import Ended, ResumeState


class OutputTokens:
    """The token ids already sent to the client. Other workers need only these to resume."""

    def __init__(self, resume: ResumeState, now_s: float) -> None:
        self._sequences = list(map(list, resume.sequences))
        self._last_token_s = now_s - resume.since_last_token_ms / 1000

    @property
    def sequence(self) -> int:
        return len(self._sequences) - 1

    def add(self, part: object, now_s: float) -> None:
        if isinstance(part, Token):
            self._sequences[-1].append(part.id)
            self._last_token_s = now_s
        elif isinstance(part, Ended):
            self._sequences.append([])

    def resume_state(self, now_s: float) -> ResumeState:
        since_last_token_ms = (now_s - self._last_token_s) * 1000 if self._sequences[0] else 0.0
        return ResumeState(
            sequences=tuple(map(tuple, self._sequences)), since_last_token_ms=since_last_token_ms
        )


class ResultBuilder:
    """Collects a request's events, and builds a `Result` for each sequence."""

    def __init__(self, started_s: float, streams: bool) -> None:
        """`streams` is false for beam search, whose tokens all arrive at once and have no rate."""
        self._streams = streams
        self.output = OutputTokens(ResumeState(), started_s)
        self._started_s = started_s
        self._first_token_s: float | None = None
        self._prefill = Prefill(done_tokens=0, prompt_tokens=0, cached_tokens=0)
        self._tokens: list[Token] = []

    def add(self, event: Prefill | Token | Interrupted, now_s: float) -> None:
        self.output.add(event, now_s)
        if isinstance(event, Prefill):
            self._prefill = event
        elif isinstance(event, Token):
            self._tokens.append(event)
            self._first_token_s = self._first_token_s or now_s

    def finish(self, ended: Ended, plan: Plan, now_s: float) -> Finished:
        """Finish the current sequence, and start the next."""
        finished = Finished(sequence=self.output.sequence, result=self._result(ended, plan, now_s))
        self.output.add(ended, now_s)
        self._tokens, self._first_token_s = [], None
        return finished

    def _result(self, ended: Ended, plan: Plan, now_s: float) -> Result:
        tokens, first_s = self._tokens, self._first_token_s
        decode_ms = sum(token.latency_ms for token in tokens[1:]) if self._streams else 0
        return Result(
            text="".join(token.text for token in tokens) + ended.text,
            reasoning="".join(token.reasoning for token in tokens) + ended.reasoning,
            tokens=tuple(token.reasoning + token.text for token in tokens),
            token_ids=tuple(token.id for token in tokens),
            tool_calls=tuple(call for token in tokens for call in token.tool_calls),
            logprobs=tuple(token.logprob for token in tokens if token.logprob),
            prompt_tokens=self._prefill.prompt_tokens,
            cached_tokens=self._prefill.cached_tokens,
            completion_tokens=len(tokens),
            latency_ms=(now_s - self._started_s) * 1000,
            time_to_first_token_ms=None if first_s is None else (first_s - self._started_s) * 1000,
            tokens_per_second=(len(tokens) - 1) * 1000 / decode_ms if decode_ms else None,
            token_latencies_ms=tuple(token.latency_ms for token in tokens),
            finish_reason=ended.reason,
            stop_sequence=ended.stop_sequence,
            plan=plan,
        )
