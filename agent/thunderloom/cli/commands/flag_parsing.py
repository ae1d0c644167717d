"""Parses and validates flag values that Typer cannot convert by itself."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from thunderloom.domain.deployment import DeployRequest, ImprovementPolicy
from thunderloom.domain.node import DevicePin
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.speed import Goal
from thunderloom.domain.tuning import Tuning
from thunderloom.models.planner_inputs.plan_files import read_plan
from thunderloom.models.references import resolve_reference

MAX_SCHEMA_BYTES = 1 << 20


def deploy_request(
    model: str,
    plan: str,
    context: int | None,
    concurrency: int | None,
    device: DevicePin,
    allow_slow: bool,
    tuning: Tuning,
    goal: Goal | None = None,
    improvements: ImprovementPolicy | None = None,
) -> DeployRequest:
    """Flags that were left out stay unset, so that a running deployment keeps its own values."""
    given = read_plan(plan)
    if goal and given:
        cause = "--goal guides the automatic plan, and --plan replaces that."
        raise ThunderloomError.of("input", cause, "Leave out one of them.")
    optional = {"concurrency": concurrency, "improvements": improvements}
    return DeployRequest(
        model=resolve_reference(model),
        plan=given,
        goal=goal,
        context_tokens=context,
        tuning=tuning,
        device=device,
        allow_slow_device=allow_slow,
        **{name: value for name, value in optional.items() if value is not None},
    )


def parse_pins(pairs: Sequence[str]) -> dict[int, str]:
    pins: dict[int, str] = {}
    for pair in pairs:
        layer, _, node = (part.strip() for part in pair.partition("="))
        if not (layer.isdecimal() and len(layer) < 6 and node):
            cause, fix = f"{pair!r} is not a pin.", "Give a layer and a node: 0=node1."
            raise ThunderloomError.of("input", cause, fix)
        if pins.setdefault(int(layer), node) != node:
            cause = f"Layer {layer} is pinned to two nodes."
            raise ThunderloomError.of("input", cause, "Keep one of the pins.")
    return pins


def parse_logit_bias(pairs: Sequence[str]) -> dict[int, float]:
    bias = {}
    for pair in pairs:
        token, _, amount = pair.partition("=")
        try:
            bias[int(token)] = float(amount)
        except ValueError:
            cause, fix = f"{pair!r} is not a logit bias.", "Give a token id and a number: 1234=-5."
            raise ThunderloomError.of("input", cause, fix) from None
    return bias


def read_schema(path: Path) -> dict[str, Any]:
    try:
        with path.expanduser().open("rb") as file:
            data = file.read(MAX_SCHEMA_BYTES + 1)
        if len(data) > MAX_SCHEMA_BYTES:
            raise ValueError("it is larger than 1 MB")
        schema = json.loads(data)  # as bytes, so that UTF-16 and a byte-order mark are fine
        if not isinstance(schema, dict):
            raise ValueError("it does not hold a JSON object")
    except (OSError, ValueError, RecursionError) as error:
        cause = f"The schema {path} cannot be read: {error}."
        raise ThunderloomError.of(
            "input", cause, "Give a file that holds a JSON schema."
        ) from error
    return schema
