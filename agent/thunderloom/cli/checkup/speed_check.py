"""The self-test's decode speed beside mlx-lm's, and whether weights are wired and then released."""

import asyncio
import uuid
from contextlib import suppress

import psutil

from thunderloom.cli.checkup import trial
from thunderloom.domain.doctor import DoctorCheck
from thunderloom.domain.units import format_bytes
from thunderloom.protocol.client import Client
from thunderloom.protocol.self_test import TIMED_RUNS, TimedModel

_SLOW = 0.8  # of mlx-lm's speed
_IDLE_S = 4.0  # macOS unwires an idle GPU's memory after one or two
_RELEASE_S = 15.0
_VISIBLE = 0.5  # of the weights: the counter is the whole Mac's, so other apps move it too


async def check_speed_and_memory(client: Client, node: str, timed: TimedModel) -> list[DoctorCheck]:
    plan = f"{node}:0-{(await client.describe(timed.model)).layer_count - 1}"
    before, rates = _wired_bytes(), []
    async with trial.deployed(client, timed.model, plan) as deployment:
        for _ in range(TIMED_RUNS):
            request = timed.request.model_copy(update={"id": uuid.uuid4().hex})
            [result] = await client.complete(deployment.id, request)
            rates.append(result.tokens_per_second or 0)
        (worker,) = deployment.workers
        is_metal = worker.device is not None and worker.device.device == "metal"
        busy = _wired_bytes()
        await asyncio.sleep(_IDLE_S * is_metal)
        idle = _wired_bytes()

    def is_released() -> bool:
        has_ended = not (worker.pid and psutil.pid_exists(worker.pid))
        return has_ended and not (
            is_metal and _wired_bytes() - before > _VISIBLE * timed.weight_bytes
        )

    with suppress(TimeoutError):
        async with asyncio.timeout(_RELEASE_S):
            while not is_released():  # noqa: ASYNC110
                await asyncio.sleep(0.1)
    wired = (busy - before, idle - before) if is_metal else None
    return [judge_speed(max(rates), timed), judge_memory(timed.weight_bytes, wired, is_released())]


def judge_speed(rate: float, timed: TimedModel) -> DoctorCheck:
    """Never a failure, since whatever else runs on this Mac shares its device."""
    text = (
        f"One worker decodes a model of {format_bytes(timed.weight_bytes)} at {rate:,.0f} "
        f"tokens/s, and mlx-lm at {timed.tokens_per_second:,.0f}."
    )
    if rate >= _SLOW * timed.tokens_per_second:
        return DoctorCheck.of("ok", "Speed", text)
    return DoctorCheck.of("note", "Speed", f"{text} Run it again when this Mac is idle.")


def judge_memory(
    weight_bytes: int, wired: tuple[int, int] | None, is_released: bool
) -> DoctorCheck:
    """`wired` is the growth of wired memory while busy and then idle. Only Metal wires any."""
    topic, size = "Wired memory", format_bytes(weight_bytes)
    again = f"Stop other models, and run it again. {trial.SEND_REPORT}"
    if not is_released:
        cause = f"A stopped worker did not release its {size}."
        return DoctorCheck.of("fail", topic, f"{cause} Restart this Mac to free it. {again}")
    if wired is None:
        return DoctorCheck.of(
            "ok", topic, "Only Metal wires memory. The worker ended when stopped."
        )
    if min(wired) < _VISIBLE * weight_bytes:
        busy, idle = (format_bytes(max(0, each)) for each in wired)
        cause = f"Of {size} of weights, {busy} was wired while busy and {idle} while idle."
        return DoctorCheck.of("fail", topic, f"{cause} {again}")
    return DoctorCheck.of("ok", topic, f"{size} stayed wired while idle, and was then released.")


def _wired_bytes() -> int:
    return int(getattr(psutil.virtual_memory(), "wired", 0))  # only macOS counts it
