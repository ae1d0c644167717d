"""How long a step may take before the agent's watchdog reports a stall. Pure."""

from thunderloom.engine.loop.step import Step

MIN_TIMEOUT_S = 10.0
UNMEASURED_TIMEOUT_S = (
    120.0  # for work that is not measured: a template, a schema, a draft model's prefill
)

_UNMEASURED_S_PER_TOKEN = 1.0
# A prefill chunk may attend to a far longer context than the last one did.
_MARGINS = {True: 4, False: 20}  # by whether the step needs logits


class StepTimeout:
    """Scales the latest step of the same kind, so a long prefill on a slow Mac has enough time."""

    def __init__(self) -> None:
        self._latest: dict[bool, tuple[int, float]] = {}  # tokens and seconds

    def observe(self, step: Step, seconds: float) -> None:
        if tokens := _tokens(step):
            self._latest[step.needs_logits] = tokens, seconds

    def allow_s(self, step: Step) -> float:
        """Return the time that `step` may take in addition to `MIN_TIMEOUT_S`."""
        tokens = _tokens(step)
        latest = self._latest.get(step.needs_logits) or self._latest.get(not step.needs_logits)
        if latest is None:
            return unmeasured_timeout_s(tokens)
        return _MARGINS[step.needs_logits] * latest[1] * max(1, tokens / latest[0])


def unmeasured_timeout_s(tokens: int) -> float:
    return UNMEASURED_TIMEOUT_S + _UNMEASURED_S_PER_TOKEN * tokens


def _tokens(step: Step) -> int:
    return sum(map(len, step.tokens))
