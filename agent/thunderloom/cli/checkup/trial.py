"""What the self-test's checks of models share: a short deployment, and the comparison of tokens."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, suppress

from thunderloom.cli.status import describe_device
from thunderloom.domain.deployment import Deployment, DeployRequest
from thunderloom.domain.doctor import DoctorCheck
from thunderloom.domain.plan import Plan
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.tuning import Speculation, Tuning
from thunderloom.protocol.client import Client
from thunderloom.protocol.self_test import LAYERS, SelfTestCase

STEP_S = 180.0  # macOS inspects each library of a new app as it is first loaded
SEND_REPORT = "Send this report with a bug."


def pipeline(first: str, second: str) -> str:
    return f"{first}:0-0,{second}:1-{LAYERS - 1}"


def tensor(first: str, second: str) -> str:
    return f"{first}+{second}:0-{LAYERS - 1}"


@asynccontextmanager
async def deployed(
    client: Client, model: str, plan: str, speculation: Speculation = "off"
) -> AsyncIterator[Deployment]:
    request = DeployRequest(
        model=model,
        plan=Plan.parse(plan),
        tuning=Tuning(speculation=speculation),
        allow_slow_device=True,
        remember=False,
    )
    started = await client.deploy(request)
    try:
        yield await client.wait_ready(started.id)
    finally:
        with suppress(ThunderloomError):
            await client.stop(started.id)


async def attempt(topic: str, checks: Awaitable[list[DoctorCheck]]) -> list[DoctorCheck]:
    """An error or a time-out is one more result, so that the later checks still run."""
    try:
        return await asyncio.wait_for(checks, STEP_S)
    except (ThunderloomError, TimeoutError) as error:
        return [failure(topic, error)]


def failure(topic: str, error: ThunderloomError | TimeoutError) -> DoctorCheck:
    timed_out = f"It timed out after {STEP_S:.0f} seconds. Close other apps and run it again."
    return DoctorCheck.of("fail", topic, str(error) or f"{timed_out} {SEND_REPORT}")


async def check_tokens(
    client: Client, deployment: Deployment, topic: str, case: SelfTestCase
) -> DoctorCheck:
    [result] = await client.complete(deployment.id, case.request)
    devices = {describe_device(worker.device) for worker in deployment.workers if worker.device}
    who = f"Two workers on {' and '.join(sorted(devices))}, as {result.plan},"
    return compare(topic, who, result.token_ids, case)


def compare(topic: str, who: str, given: tuple[int, ...], case: SelfTestCase) -> DoctorCheck:
    reference = f"{case.library} on the CPU"
    if given == case.token_ids:
        return DoctorCheck.of(
            "ok", topic, f"{who} gave the same {len(given)} tokens as {reference}."
        )
    cause = f"{who} gave the tokens {given}, but {reference} gives {case.token_ids}."
    fix = "Run it again with THUNDERLOOM_CPU_ONLY=1 to see whether the GPU is at fault."
    return DoctorCheck.of("fail", topic, f"{cause} {fix} {SEND_REPORT}")
