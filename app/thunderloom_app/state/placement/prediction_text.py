"""Text for predicted speeds and for ranked plans."""

from thunderloom.domain.deployment import Workload
from thunderloom.domain.speed import Goal, Prediction
from thunderloom.planner.search import PROMPT_TOKENS, AssessedPlan
from thunderloom_app.state.formatting import context_size, duration, join_with_dots

GOAL_TITLES: dict[Goal, str] = {
    "reply": "Fastest reply",
    "throughput": "Most throughput",
    "context": "Longest context",
}
FIGURE_TITLES = ("Decode", "Prefill", "First token", "Throughput")

_BASES = {
    "presets": "An estimate from presets for these chips",
    "profiles": "An estimate from profiles measured on these Macs",
    "running": "An estimate from other plans that ran on these Macs",
    "measured": "Decode was measured. The rest are estimates",
}


def about_rate(prediction: Prediction) -> str:
    return f"{'measured' if prediction.basis == 'measured' else 'about'} {decode_rate(prediction)}"


def rate_change(prediction: Prediction, before: Prediction | None) -> str:
    rate = decode_rate(prediction)
    if before is None:
        return f"About {rate}."
    earlier = decode_rate(before)
    return f"About {rate}, as now." if rate == earlier else f"About {rate}, from {earlier} now."


def decode_rate(prediction: Prediction) -> str:
    """The decode speed, as a range if fast synchronisation could raise it."""
    rates = prediction.decode_tokens_per_second, prediction.hopeful_decode_tokens_per_second
    if prediction.basis == "measured":
        return f"{prediction.decode_tokens_per_second:,.1f} tok/s"
    ends = dict.fromkeys(_rounded(rate) for rate in rates if rate)
    return f"{'–'.join(ends)} tok/s"


def throughput(prediction: Prediction) -> str:
    return f"{_rounded(prediction.throughput_tokens_per_second)} tok/s"


def predicted_figures(prediction: Prediction) -> dict[str, str]:
    prefill = f"{_rounded(prediction.prefill_tokens_per_second)} tok/s"
    first_token = duration(prediction.first_token_ms)
    values = decode_rate(prediction), prefill, first_token, throughput(prediction)
    return dict(zip(FIGURE_TITLES, values, strict=True))


def prediction_basis(prediction: Prediction, workload: Workload) -> str:
    prompt = min(PROMPT_TOKENS, workload.context_tokens)
    sentences = [
        f"{_BASES[prediction.basis]}, for a prompt of {prompt:,} tokens.",
        "Throughput assumes as many such chats at once as fit in the KV cache.",
    ]
    if drafted := prediction.drafted:
        rate = _rounded(drafted.decode_tokens_per_second)
        sentences.append(f"The drafter raises decode to {rate} tok/s, {drafted.condition}.")
    if "–" in decode_rate(prediction):
        sentences.append("The higher speed needs fast synchronisation between the Macs.")
    return " ".join(sentences)


def goal_score(option: AssessedPlan, goal: Goal) -> str:
    """The figure by which `goal` ranks this plan, or why the plan cannot run."""
    if option.problems:
        return "Does not fit" if option.problems[0].code == "memory" else "Cannot run"
    return _scores(option).get(goal, "Fits")


def other_scores(option: AssessedPlan, goal: Goal) -> str:
    if option.problems:
        return option.problems[0].cause.partition(":")[0]
    return join_with_dots(
        *dict.fromkeys(text for other, text in _scores(option).items() if other != goal)
    )


def _scores(option: AssessedPlan) -> dict[Goal, str]:
    scores: dict[Goal, str] = {}
    if prediction := option.prediction:
        scores["reply"] = decode_rate(prediction)
        scores["throughput"] = f"{throughput(prediction)} in total"
    if tokens := option.longest_context:
        scores["context"] = f"up to {context_size(tokens)} context"
    return scores


def _rounded(rate: float) -> str:
    """Round to two significant digits, since an estimate is no more precise."""
    rounded = float(f"{rate:.2g}")
    return f"{rounded:,.0f}" if rounded >= 10 else f"{rounded:g}"
