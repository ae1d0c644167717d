"""Formats models, layers, devices and times as text for the window."""

import re

from thunderloom.domain.deployment import Deployment, WorkerStatus
from thunderloom.domain.node import DEVICE_TITLES, LINK_TITLES, DeviceChoice, Link
from thunderloom.domain.plan import Stage
from thunderloom.domain.units import format_duration

UNKNOWN = "—"


def join_with_dots(*parts: str | None) -> str:
    return " · ".join(filter(None, parts))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def token_title(token: str) -> str:
    """The token in quotes and with escapes, so that spaces and line breaks are visible."""
    return f"“{''.join(c if c.isprintable() else repr(c)[1:-1] for c in token)}”"


def link_title(link: Link) -> str:
    return LINK_TITLES[link.kind] + ", encrypted" * link.encrypted


def layer_span(layers: range) -> str:
    return str(layers[0]) if len(layers) == 1 else f"{layers[0]}–{layers[-1]}"


def layers_title(layers: range) -> str:
    return f"Layer {layer_span(layers)}" if len(layers) == 1 else f"Layers {layer_span(layers)}"


def context_size(tokens: int) -> str:
    return f"{tokens:,}" if tokens % 1024 else f"{tokens // 1024}K"


def stage_nodes_title(stage: Stage) -> str:
    return " + ".join(stage.nodes)


def device_title(choice: DeviceChoice | None) -> str | None:
    return DEVICE_TITLES[choice.device] if choice else None


def deployment_state(deployment: Deployment) -> str:
    return "Running" if deployment.state == "ready" else deployment.state.capitalize()


def worker_state(worker: WorkerStatus) -> str:
    if worker.phase == "ready":
        return "Running"
    progress = "…" if worker.progress is None else f" {worker.progress:.0%}"
    return worker.phase.capitalize() + progress


def validation_phrase(message: str) -> str:
    """Pydantic's "Input should be a valid integer, unable to…" as "should be a whole number"."""
    rule = re.split(",| after validation", message.partition(" ")[2])[0]
    return rule.replace("valid integer", "whole number").replace("valid number", "number")


def duration(ms: float) -> str:
    if ms >= 120_000:
        return format_duration(ms / 1000)
    if ms >= 1000:
        return f"{ms / 1000:.1f} s"
    return f"{ms:.0f} ms" if ms >= 10 else f"{ms:.1f} ms" if ms >= 1 else f"{ms:.2f} ms"


def percent(fraction: float) -> str:
    """Small values keep two significant digits, so that a quiet link does not read as 0%."""
    value = fraction * 100
    if value >= 10 or value == 0:
        return f"{value:.0f}%"
    return f"{value:.2g}%" if value >= 0.0001 else "<0.0001%"
