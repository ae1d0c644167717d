"""The self-test's inference check: a tiny model on two local nodes must give mlx-lm's tokens."""

import asyncio
import sys
from collections.abc import AsyncGenerator
from pathlib import Path
from subprocess import PIPE

from thunderloom.cli.status import describe_device
from thunderloom.domain.deployment import DeployRequest
from thunderloom.domain.doctor import DoctorCheck
from thunderloom.domain.plan import Plan
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.request import Request
from thunderloom.domain.sampling import Sampling
from thunderloom.launch.local_nodes import local_nodes
from thunderloom.protocol.client import Client
from thunderloom.protocol.home import Home
from thunderloom.protocol.self_test_model import LAYERS, SelfTestCase

_STEP_S = 180.0  # macOS inspects each library of a new app as it is first loaded
_PLANS = {
    "Pipeline": f"node1:0-0,node2:1-{LAYERS - 1}",
    "Tensor": f"node1+node2:0-{LAYERS - 1}",
}


async def check_inference(scratch: Home) -> AsyncGenerator[DoctorCheck, None]:
    """Everything stays in `scratch` and on loopback, separate from any running agent."""
    topic, model = "Model", scratch.path / "specimen"
    try:
        specimen = await _make_model(model)
        yield DoctorCheck.of("ok", topic, "mlx-lm ran the self-test model, for reference tokens.")
        topic = "Local nodes"
        async with local_nodes(scratch, 2), Client(scratch) as client:
            yield DoctorCheck.of("ok", topic, "Two agents started, and paired over TLS.")
            for topic, plan in _PLANS.items():
                yield await _try_plan(client, topic, Plan.parse(plan), model, specimen)
    except (ThunderloomError, TimeoutError) as error:
        yield _failure(topic, error)


async def _make_model(folder: Path) -> SelfTestCase:
    await asyncio.to_thread(folder.mkdir)
    command = sys.executable, "-P", "-m", "thunderloom.engine.self_test_model", folder
    process = await asyncio.create_subprocess_exec(*command, stdout=PIPE, stderr=PIPE)
    try:
        answer, errors = await asyncio.wait_for(process.communicate(), _STEP_S)
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if process.returncode:
        last_error = errors.decode(errors="replace").strip().rpartition("\n")[2]
        cause = f"mlx-lm cannot run a model: {last_error or f'exit status {process.returncode}'}."
        raise ThunderloomError.of("internal", cause, "Reinstall Thunderloom.")
    return SelfTestCase.model_validate_json(answer)


async def _try_plan(
    client: Client, topic: str, plan: Plan, model: Path, specimen: SelfTestCase
) -> DoctorCheck:
    greedy = Sampling(temperature=0, max_tokens=len(specimen.token_ids))
    request = DeployRequest(model=str(model), plan=plan, allow_slow_device=True)
    try:
        async with asyncio.timeout(_STEP_S):
            deployment = await client.wait_ready((await client.deploy(request)).id)
            prompt = Request(prompt=specimen.prompt, sampling=greedy)
            [result] = await client.complete(deployment.id, prompt)
            await client.stop(deployment.id)
    except (ThunderloomError, TimeoutError) as error:
        return _failure(topic, error)
    devices = {describe_device(worker.device) for worker in deployment.workers if worker.device}
    workers = f"Two workers on {' and '.join(sorted(devices))}, as {result.plan},"
    return compare(topic, workers, result.token_ids, specimen.token_ids)


def compare(topic: str, who: str, given: tuple[int, ...], expected: tuple[int, ...]) -> DoctorCheck:
    if given == expected:
        return DoctorCheck.of("ok", topic, f"{who} gave the same {len(given)} tokens as mlx-lm.")
    return DoctorCheck.of(
        "fail", topic, f"{who} gave the tokens {given}, but mlx-lm gives {expected}."
    )


def _failure(topic: str, error: Exception) -> DoctorCheck:
    return DoctorCheck.of("fail", topic, str(error) or f"It timed out after {_STEP_S:.0f} seconds.")
