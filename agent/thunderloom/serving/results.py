"""A request's output so far, and the `Result` that it adds up to. Pure: time is passed in."""

from dataclasses import dataclass, field

from thunderloom.domain.plan import Plan
from thunderloom.domain.request import Finished, Logprob, Prefill, Result, Token, ToolCall
from thunderloom.protocol.worker import Ended, ResumeState


@dataclass
class _Sequence:
    """Only what a result needs, since a slow client keeps thousands of tokens here."""

    ids: list[int] = field(default_factory=list)
    texts: list[tuple[str, str]] = field(default_factory=list)  # reasoning, then text
    latencies_ms: list[float] = field(default_factory=list)
    logprobs: list[str] = field(default_factory=list)  # as JSON, which is a tenth of the size
    tool_calls: list[ToolCall] = field(default_factory=list)
    first_token_s: float | None = None


class ResultBuilder:
    """Collects a request's events, and builds a `Result` for each sequence."""

    def __init__(self, started_s: float, streams: bool) -> None:
        """`streams` is false for beam search, whose tokens all arrive at once and have no rate."""
        self._streams = streams
        self._started_s = self._last_token_s = started_s
        self._prefill = Prefill(done_tokens=0, prompt_tokens=0, cached_tokens=0)
        self._finished: list[tuple[int, ...]] = []
        self._open = _Sequence()

    def resume_state(self, now_s: float) -> ResumeState:
        """The token ids already sent to the client. Other workers need only these to resume."""
        sequences = *self._finished, tuple(self._open.ids)
        since_last_token_ms = (now_s - self._last_token_s) * 1000 if sequences[0] else 0.0
        return ResumeState(sequences=sequences, since_last_token_ms=since_last_token_ms)

    def add(self, event: Prefill | Token, now_s: float) -> None:
        if isinstance(event, Prefill):
            self._prefill = event
            return
        sequence, self._last_token_s = self._open, now_s
        sequence.first_token_s = sequence.first_token_s or now_s
        sequence.ids.append(event.id)
        sequence.texts.append((event.reasoning, event.text))
        sequence.latencies_ms.append(event.latency_ms)
        sequence.tool_calls += event.tool_calls
        if event.logprob:
            sequence.logprobs.append(event.logprob.model_dump_json())

    def finish(self, ended: Ended, plan: Plan, now_s: float) -> Finished:
        """Finish the current sequence, and start the next."""
        finished = Finished(sequence=len(self._finished), result=self._result(ended, plan, now_s))
        self._finished.append(finished.result.token_ids)
        self._open = _Sequence()
        return finished

    def _result(self, ended: Ended, plan: Plan, now_s: float) -> Result:
        sequence, first_s = self._open, self._open.first_token_s
        decode_ms = sum(sequence.latencies_ms[1:]) if self._streams else 0
        return Result(
            text="".join(text for _, text in sequence.texts),
            reasoning="".join(reasoning for reasoning, _ in sequence.texts),
            tokens=tuple(map("".join, sequence.texts)),
            token_ids=tuple(sequence.ids),
            tool_calls=tuple(sequence.tool_calls),
            logprobs=tuple(map(Logprob.model_validate_json, sequence.logprobs)),
            prompt_tokens=self._prefill.prompt_tokens,
            cached_tokens=self._prefill.cached_tokens,
            completion_tokens=len(sequence.ids),
            latency_ms=(now_s - self._started_s) * 1000,
            time_to_first_token_ms=None if first_s is None else (first_s - self._started_s) * 1000,
            tokens_per_second=(len(sequence.ids) - 1) * 1000 / decode_ms if decode_ms else None,
            token_latencies_ms=tuple(sequence.latencies_ms),
            finish_reason=ended.reason,
            stop_sequence=ended.stop_sequence,
            plan=plan,
        )
