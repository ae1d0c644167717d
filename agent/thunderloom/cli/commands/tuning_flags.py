"""The flags that tune the engine, for every command that deploys."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.domain.tuning import (
    SPARSE_KINDS,
    CompressionKind,
    Schedule,
    Speculation,
    Tuning,
)
from thunderloom.models.references import resolve_reference

_DEFAULTS = Tuning()


def _flag(text: str, metavar: str, default: object = "auto") -> Any:
    return typer.Option(
        help=text, metavar=metavar, show_default=str(default), rich_help_panel="Tuning"
    )


def read_tuning(
    schedule: Annotated[
        Schedule | None,
        _flag(
            "The pipeline schedule: zero-bubble, one-in-one-out, fill-drain or interleaved. "
            "The last needs a plan that visits each Mac twice.",
            "NAME",
            _DEFAULTS.schedule,
        ),
    ] = None,
    depth: Annotated[
        str | None,
        _flag("Micro-batches in flight, 1 to 64. auto is the pipeline's length.", "N|auto"),
    ] = None,
    chunk_tokens: Annotated[
        str | None,
        _flag("Tokens in a prefill chunk, 1 to 8192. auto follows the measured times.", "N|auto"),
    ] = None,
    batch_limit: Annotated[
        int | None,
        _flag(
            "The most sequences that a replica runs at once, 1 to 256.", "N", _DEFAULTS.batch_limit
        ),
    ] = None,
    block_tokens: Annotated[
        int | None,
        _flag("Tokens in a block of the prefix cache, 4 to 1024.", "N", _DEFAULTS.block_tokens),
    ] = None,
    kv_bits: Annotated[
        str | None,
        _flag(
            "Quantise the KV cache to save memory. It changes the output slightly, and some "
            "architectures do not support it.",
            "8|4|off",
            "off",
        ),
    ] = None,
    speculation: Annotated[
        Speculation | None,
        _flag(
            "Speculative decoding: mtp (drafts from the model's own head), lookup (from the text "
            "so far), auto (from both, when they pay), model (from --draft-model) or off. The "
            "output is the same.",
            "NAME",
            _DEFAULTS.speculation,
        ),
    ] = None,
    draft_model: Annotated[
        str | None,
        _flag(
            "A small model with the same vocabulary, for speculative decoding. "
            "Implies --speculation model.",
            "MODEL",
            "none",
        ),
    ] = None,
    compression: Annotated[
        CompressionKind | None,
        _flag(
            "Lossy compression of hidden states between pipeline stages: none, 16-bit, 8-bit, "
            "4-bit, top-k, random-k or threshold.",
            "NAME",
            _DEFAULTS.compression.kind,
        ),
    ] = None,
    compression_amount: Annotated[
        float | None,
        _flag(
            "For top-k and random-k, the fraction of each vector that is sent. For threshold, "
            "the cut-off as a multiple of the vector's root mean square.",
            "0..1",
            _DEFAULTS.compression.amount,
        ),
    ] = None,
) -> Tuning:
    """Only the flags that were given count as set, so that the rest keep their current values."""
    if compression_amount is not None and compression not in SPARSE_KINDS:
        cause = "--compression-amount applies only to top-k, random-k and threshold."
        raise ThunderloomError.of("input", cause, "Give one of them as --compression.")
    given = _given(
        schedule=schedule,
        depth=depth,
        chunk_tokens=chunk_tokens,
        batch_limit=batch_limit,
        block_tokens=block_tokens,
        kv_bits=kv_bits,
        compression=_given(kind=compression, amount=compression_amount) or None,
    )
    for name, word in (("depth", "auto"), ("chunk_tokens", "auto"), ("kv_bits", "off")):
        if name in given:
            given[name] = _number_or_none(name, given[name], word)
    try:
        return Tuning.model_validate(given | _speculation_fields(speculation, draft_model))
    except ValidationError as error:
        problems = (
            _invalid_flag(item["loc"], item["input"], item["msg"]) for item in error.errors()
        )
        raise ThunderloomError(*problems) from error


def with_tuning_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's keyword-only `tuning` parameter with the flags of `read_tuning`."""
    flags = inspect.signature(read_tuning).parameters
    own = dict(inspect.signature(command).parameters)
    del own["tuning"]

    @functools.wraps(command)
    def tuned(*arguments: Any, **options: Any) -> None:
        tuning = read_tuning(**{name: options.pop(name, None) for name in flags})
        command(*arguments, tuning=tuning, **options)

    added = [flag.replace(kind=flag.KEYWORD_ONLY) for flag in flags.values()]
    vars(tuned)["__signature__"] = inspect.Signature([*own.values(), *added])
    return tuned


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _number_or_none(name: str, text: str, word: str) -> int | None:
    try:
        return None if text.strip().lower() == word else int(text)
    except ValueError:
        fix = f"Input should be a whole number or {word}"
        raise ThunderloomError(_invalid_flag((name,), text, fix)) from None


def _speculation_fields(speculation: Speculation | None, draft_model: str | None) -> dict[str, Any]:
    if draft_model is not None:
        if speculation not in (None, "model"):
            cause = f"--speculation {speculation} does not use --draft-model."
            raise ThunderloomError.of("input", cause, "Leave out one of them.")
        return {"speculation": "model", "draft_model": resolve_reference(draft_model)}
    if speculation == "model":
        cause = "--speculation model needs a draft model."
        raise ThunderloomError.of("input", cause, "Name one with --draft-model.")
    return {"speculation": speculation, "draft_model": None} if speculation else {}


def _invalid_flag(field: tuple[int | str, ...], value: object, rule: str) -> Problem:
    flag = "--" + "-".join(map(str, field)).replace("_", "-")
    fix = rule.replace("Input should", "It must", 1)
    return Problem(code="input", cause=f"{flag} cannot be {str(value)[:40]!r}.", fix=f"{fix}.")
