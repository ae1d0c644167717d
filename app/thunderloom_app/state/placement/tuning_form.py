"""The Advanced settings form: its fields, which choices a plan rules out, and parsing it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from thunderloom.domain.plan import describe_plan
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.tuning import SPARSE_KINDS, Tuning
from thunderloom_app.state.formatting import validation_phrase
from thunderloom_app.state.placement.placement import Placement

AUTOMATIC = "Automatic"

Values = Mapping[str, Any]  # by field; a number is given as text, and empty means its default


@dataclass(frozen=True)
class TuningField:
    title: str
    hint: str = ""
    choices: dict[Any, tuple[str, str]] = field(default_factory=dict)  # a title and a hint each


@dataclass(frozen=True)
class FieldNote:
    text: str
    is_warning: bool = False


_SCHEDULES = {
    "zero-bubble": ("Zero bubble", "Idle Macs run prefill or verify more draft tokens."),
    "one-in-one-out": ("One in, one out", "A step is sent as another returns."),
    "interleaved": ("Interleaved", "One in, one out, with several ranges of layers on each Mac."),
    "fill-drain": ("Fill and drain", "A wave of steps is sent, and all return before the next."),
}
_KV_BITS = {
    None: ("Full", "The KV cache is kept as the model computes it."),
    8: ("8-bit", "The KV cache takes a little over half the memory of 16 bits."),
    4: ("4-bit", "The KV cache takes under a third of the memory of 16 bits."),
}
_SPECULATIONS = {
    "auto": (AUTOMATIC, "The model's MTP head and prompt lookup, when they pay."),
    "mtp": ("MTP head", "The model's own head drafts tokens. Replies stay the same."),
    "lookup": ("Prompt lookup", "Drafts tokens from earlier text. Replies stay the same."),
    "model": ("Draft model", "A small model drafts tokens. Replies stay the same."),
    "off": ("Off", "Each step gives one token."),
}
_COMPRESSIONS = {
    "none": ("None", "Values between stages are sent uncompressed."),
    "16-bit": ("16-bit", "Values between stages are rounded to 16 bits."),
    "8-bit": ("8-bit", "Values between stages are rounded to 8 bits."),
    "4-bit": ("4-bit", "Values between stages are rounded to 4 bits."),
    "top-k": ("Top-k", "Only the largest values pass between stages."),
    "random-k": ("Random-k", "Only a random part of the values passes between stages."),
    "threshold": ("Threshold", "Only values above a threshold pass between stages."),
}
# Keyed by the field names of Tuning and of its Compression.
GROUPS = {
    "Scheduling": {
        "schedule": TuningField("Schedule", choices=_SCHEDULES),
        "depth": TuningField("Depth", "Micro-batches in flight. Automatic is one for each stage."),
        "chunk_tokens": TuningField(
            "Prefill chunk", "Prompt tokens per step. Automatic adapts to step times."
        ),
        "batch_limit": TuningField(
            "Batch limit", "The most replies that each copy decodes at once."
        ),
    },
    "KV cache": {
        "block_tokens": TuningField(
            "Block size", "A cached prefix is reused in blocks of this many tokens."
        ),
        "kv_bits": TuningField("Precision", choices=_KV_BITS),
    },
    "Speculative decoding": {
        "speculation": TuningField("Method", choices=_SPECULATIONS),
        "draft_model": TuningField(
            "Draft model", "A small model, an MTP head or DFlash. It runs on the last Mac."
        ),
    },
    "Links": {
        "kind": TuningField("Compression", choices=_COMPRESSIONS),
        "amount": TuningField(
            "Amount", "The fraction sent, or the threshold relative to a typical value. Up to 1."
        ),
    },
}
FIELDS = {key: setting for group in GROUPS.values() for key, setting in group.items()}
NUMBERS = ("depth", "chunk_tokens", "batch_limit", "block_tokens", "amount")


def values_of(tuning: Tuning) -> dict[str, Any]:
    values, defaults = _flat(tuning), _flat(Tuning())
    return values | {
        key: "" if values[key] == defaults[key] else str(values[key]) for key in NUMBERS
    }


def placeholder(key: str) -> str:
    return str(_flat(Tuning())[key] or AUTOMATIC)


def applies(key: str, values: Values) -> bool:
    if key == "draft_model":
        return bool(values["speculation"] == "model")
    return key != "amount" or values["kind"] in SPARSE_KINDS


def why_unavailable(key: str, choice: object, placement: Placement) -> str | None:
    """Why this model and plan rule out `choice`, or None if they allow it."""
    if key == "schedule" and choice == "interleaved":
        return placement.constraints.why_not_interleaved(placement.plan)
    if key == "kv_bits" and choice and not placement.spec.caching.quantises:
        return f"The KV cache of {placement.spec.name} cannot be quantised."
    if key == "speculation" and choice == "mtp" and not placement.spec.own_drafter:
        return f"No MTP head for {placement.spec.name} is at hand."
    if key == "kind" and choice != "none" and not placement.plan.has_stage_links:
        return "This plan has no link between stages to compress."
    return None


def field_note(key: str, values: Values, placement: Placement) -> FieldNote | None:
    """A note on the chosen value's effect, or else on why another choice is unavailable."""
    chosen = values[key]
    if reason := why_unavailable(key, chosen, placement):
        return FieldNote(reason, is_warning=True)
    if key == "kv_bits" and chosen:
        return FieldNote("Replies change slightly.", is_warning=True)
    if key == "kind" and chosen != "none":
        harm = "may become nonsense" if chosen in SPARSE_KINDS else "may get worse"
        return FieldNote(f"This loses information. Replies change, and {harm}.", is_warning=True)
    if key == "schedule" and chosen == "interleaved":
        interleaved = placement.constraints.interleaved(placement.plan)
        return (
            FieldNote(f"The layers become {describe_plan(interleaved)}.")
            if interleaved != placement.plan
            else None
        )
    if key == "speculation":  # most models have no MTP head, and the menu says so
        return None
    reasons = (why_unavailable(key, choice, placement) for choice in FIELDS[key].choices)
    return next((FieldNote(reason) for reason in reasons if reason), None)


def parse(values: Values) -> Tuning:
    """Raises a problem that names the field to correct."""
    if applies("draft_model", values) and not values["draft_model"]:
        fix = "Choose one, or use prompt lookup."
        raise ThunderloomError.in_field("draft_model", "No draft model is chosen.", fix)
    given = {key: values[key].strip() if key in NUMBERS else values[key] for key in FIELDS}
    given = {key: value for key, value in given.items() if value and applies(key, values)}
    compression = {key: given.pop(key) for key in ("kind", "amount") if key in given}
    try:
        return Tuning.model_validate(given | {"compression": compression})
    except ValidationError as error:
        first = error.errors()[0]
        key = str(first["loc"][-1])
        cause = f"{FIELDS[key].title} {validation_phrase(first['msg'])}."
        raise ThunderloomError.in_field(key, cause, "Correct it, or leave it empty.") from error


def _flat(tuning: Tuning) -> dict[str, Any]:
    return tuning.model_dump(exclude={"compression"}) | tuning.compression.model_dump()
