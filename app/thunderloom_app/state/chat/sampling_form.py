"""The sampling form: its fields, and parsing them. An empty field means the default."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from pydantic import ValidationError

from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.sampling import MAX_SEQUENCES, MAX_TOP_LOGPROBS, Sampling
from thunderloom_app.state.formatting import validation_phrase

MODEL_DEFAULT = "Model default"

_ESCAPES = {"\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t"}
_UNESCAPES = {escape: character for character, escape in _ESCAPES.items()}
_BIAS = re.compile(r"\s*([0-9]{1,10})\s*[:=]\s*(\S+)\s*")
_BIAS_FIX = "Give each token's id and a bias from -100 to 100, such as 504: -100, 198: 2.5."


@dataclass(frozen=True)
class SamplingField:
    title: str
    default: str  # what an empty field means
    hint: str


# Keyed by the field names of Sampling.
COMMON = {
    "temperature": SamplingField(
        "Temperature", MODEL_DEFAULT, "From 0, which is greedy, to about 2"
    ),
    "top_p": SamplingField("Top-p", MODEL_DEFAULT, "Keeps this much probability, up to 1"),
    "top_k": SamplingField("Top-k", MODEL_DEFAULT, "Keeps this many tokens; 0 keeps all"),
    "max_tokens": SamplingField("Longest reply", "No limit", "In tokens"),
}
ADVANCED = {
    "Replies": {
        "seed": SamplingField("Seed", "Random", "The same seed gives the same reply"),
        "num_sequences": SamplingField(
            "Alternatives", "1", f"Up to {MAX_SEQUENCES} replies to pick from"
        ),
        "logprobs": SamplingField(
            "Log-probabilities",
            "Off",
            f"How many top tokens to list, 0 to {MAX_TOP_LOGPROBS}",
        ),
        "min_tokens": SamplingField("Shortest reply", "No limit", "In tokens"),
        "stop": SamplingField("Stop sequences", "None", "One to a line. Write a line break as \\n"),
    },
    "Filters": {
        "min_p": SamplingField("Min-p", MODEL_DEFAULT, "A share of the likeliest token, 0 to 1"),
        "typical_p": SamplingField("Typical-p", MODEL_DEFAULT, "Above 0, up to 1, which is off"),
        "epsilon_cutoff": SamplingField(
            "Epsilon cut-off", MODEL_DEFAULT, "Such as 0.0003; 0 is off"
        ),
        "eta_cutoff": SamplingField("Eta cut-off", MODEL_DEFAULT, "Such as 0.002; 0 is off"),
    },
    "Penalties": {
        "repetition_penalty": SamplingField(
            "Repetition penalty", MODEL_DEFAULT, "Such as 1.1; 1 is off"
        ),
        "frequency_penalty": SamplingField(
            "Frequency penalty", MODEL_DEFAULT, "From -2 to 2; 0 is off"
        ),
        "presence_penalty": SamplingField(
            "Presence penalty", MODEL_DEFAULT, "From -2 to 2; 0 is off"
        ),
        "logit_bias": SamplingField("Logit bias", "None", "Token id and bias, such as 504: -100"),
    },
    "Beam search": {
        "num_beams": SamplingField("Beams", "Off", "Ignores the seed, temperature and filters"),
        "length_penalty": SamplingField("Length penalty", "1", "Higher favours longer replies"),
        "early_stopping": SamplingField(
            "Early stopping", "Off", "Ends once enough beams have ended"
        ),
    },
}
FIELDS = COMMON | {key: item for group in ADVANCED.values() for key, item in group.items()}


def to_form(sampling: Sampling) -> dict[str, str]:
    changed = sampling.model_dump(exclude_defaults=True)
    return {key: _number(changed[key]) if key in changed else "" for key in FIELDS} | {
        "stop": "\n".join(stop.translate(str.maketrans(_ESCAPES)) for stop in sampling.stop),
        "logit_bias": ", ".join(
            f"{token}: {_number(bias)}" for token, bias in sampling.logit_bias.items()
        ),
    }


def parse(typed: Mapping[str, str]) -> Sampling:
    """Raises a problem that names the field to correct."""
    values: dict[str, object] = {key: text.strip() for key, text in typed.items() if text.strip()}
    values["stop"] = [_unescaped(line) for line in typed["stop"].split("\n") if line]
    values["logit_bias"] = _biases(typed["logit_bias"])
    try:
        return Sampling.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        raise _field_error(first["loc"], first["msg"]) from error


def _number(value: object) -> str:
    return str(value).removesuffix(".0")


def _unescaped(line: str) -> str:
    return re.sub(r"\\.", lambda found: _UNESCAPES.get(found[0], found[0]), line)


def _biases(text: str) -> dict[int, str]:
    biases: dict[int, str] = {}
    for entry in filter(str.strip, re.split("[,\n]", text)):
        found = _BIAS.fullmatch(entry)
        if found is None:
            cause = f"Logit bias cannot read “{entry.strip()[:40]}”."
            raise ThunderloomError.in_field("logit_bias", cause, _BIAS_FIX)
        if (token := int(found[1])) in biases:
            cause = f"Logit bias names token {token} twice."
            raise ThunderloomError.in_field("logit_bias", cause, "Keep one of them.")
        biases[token] = found[2]
    return biases


def _field_error(location: tuple[int | str, ...], message: str) -> ThunderloomError:
    if not location:  # two settings disagree, and the message names both
        words = message.removeprefix("Value error, ").split()
        key = next(word for word in words if word in FIELDS)
        cause = " ".join(FIELDS[word].title if word in FIELDS else word for word in words)
        return ThunderloomError.in_field(key, f"{cause}.", "Change one of them.")
    key = str(location[0])
    subject = FIELDS[key].title
    if len(location) > 1:
        subject = "Each stop sequence" if key == "stop" else f"Logit bias for token {location[1]}"
    cause = f"{subject} {validation_phrase(message)}."
    return ThunderloomError.in_field(key, cause, "Correct it, or leave it empty.")
