"""Requires consent before a large model falls back to the CPU."""

from collections.abc import Mapping

from thunderloom.domain.model import ModelSpec
from thunderloom.domain.node import DeviceChoice
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.domain.units import GB, format_bytes

LARGE_MODEL_BYTES = 4 * GB


def require_cpu_consent(spec: ModelSpec, devices: Mapping[str, DeviceChoice | None]) -> None:
    """Raise `slow_device` if a large model would run on a CPU that nobody chose."""
    problems = [
        Problem(
            code="slow_device",
            node=node,
            cause=f"{node} would run {spec.name} ({format_bytes(spec.weight_bytes)}) on its CPU, "
            f"which will be very slow. {choice.fallback}",
            fix="Allow it (--allow-slow), or leave that Mac out of the plan.",
        )
        for node, choice in devices.items()
        if choice and choice.device == "cpu" and choice.fallback
    ]
    if problems and spec.weight_bytes > LARGE_MODEL_BYTES:
        raise ThunderloomError(*problems)
