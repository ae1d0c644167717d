"""The self-test on this Mac: generated models on two local nodes, against their libraries."""

import asyncio
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable
from functools import partial
from pathlib import Path
from subprocess import PIPE

from thunderloom.cli.checkup import trial
from thunderloom.cli.checkup.speed_check import check_speed_and_memory
from thunderloom.domain.deployment import Deployment
from thunderloom.domain.doctor import DoctorCheck
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.launch.local_nodes import local_nodes
from thunderloom.models.spec.architectures import INSTALL_VLM
from thunderloom.protocol.client import Client
from thunderloom.protocol.home import Home
from thunderloom.protocol.self_test import SelfTestCase, SelfTestModels

_PIPELINE, _TENSOR = trial.pipeline("node1", "node2"), trial.tensor("node1", "node2")
_STATS_DELAY_S = 10.0


async def make_models(folder: Path) -> SelfTestModels:
    await asyncio.to_thread(folder.mkdir)
    command = sys.executable, "-P", "-m", "thunderloom.engine.self_test", folder
    process = await asyncio.create_subprocess_exec(*command, stdout=PIPE, stderr=PIPE)
    try:
        answer, errors = await asyncio.wait_for(process.communicate(), trial.STEP_S)
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if process.returncode:
        last_error = errors.decode(errors="replace").strip().rpartition("\n")[2]
        cause = f"MLX cannot run a model: {last_error or f'exit status {process.returncode}'}."
        raise ThunderloomError.of("internal", cause, f"Reinstall Thunderloom. {trial.SEND_REPORT}")
    return SelfTestModels.model_validate_json(answer.splitlines()[-1])


async def check_inference(
    scratch: Home, models: SelfTestModels
) -> AsyncGenerator[DoctorCheck, None]:
    """Everything stays in `scratch` and on loopback, separate from any running agent."""
    try:
        async with local_nodes(scratch, 2), Client(scratch) as client:
            yield DoctorCheck.of("ok", "Local nodes", "Two agents started, and paired over TLS.")
            trials: dict[str, Callable[[], Awaitable[list[DoctorCheck]]]] = {
                "Pipeline": partial(_check_pipeline, client, models.text),
                "Tensor": partial(_check_plan, client, "Tensor", _TENSOR, models.text),
                "Drafter": partial(_check_drafter, client, models.drafter),
                "Picture": partial(_check_picture, client, models.picture),
                "Speed": partial(check_speed_and_memory, client, "node1", models.timed),
            }
            for topic, run in trials.items():
                for check in await trial.attempt(topic, run()):
                    yield check
    except (ThunderloomError, TimeoutError) as error:
        yield trial.failure("Local nodes", error)


async def _check_plan(
    client: Client, topic: str, plan: str, case: SelfTestCase
) -> list[DoctorCheck]:
    async with trial.deployed(client, case.model, plan) as deployment:
        return [await trial.check_tokens(client, deployment, topic, case)]


async def _check_pipeline(client: Client, case: SelfTestCase) -> list[DoctorCheck]:
    async with trial.deployed(client, case.model, _PIPELINE) as deployment:
        return [
            await trial.check_tokens(client, deployment, "Pipeline", case),
            *await trial.attempt("Grammar", _check_grammar(client, deployment, case)),
        ]


async def _check_grammar(
    client: Client, deployment: Deployment, case: SelfTestCase
) -> list[DoctorCheck]:
    """llguidance is native code, which the hardened runtime might refuse."""
    request = case.request.model_copy(update={"id": "grammar", "json_schema": {"const": 7}})
    [result] = await client.complete(deployment.id, request)
    if result.text.strip() == "7":
        return [DoctorCheck.of("ok", "Grammar", "A JSON schema was enforced.")]
    cause = f"A schema that allows only 7 gave {result.text!r}."
    return [DoctorCheck.of("fail", "Grammar", f"{cause} {trial.SEND_REPORT}")]


async def _check_drafter(client: Client, case: SelfTestCase) -> list[DoctorCheck]:
    def drafted(status: Status) -> list[tuple[int, int]]:
        stats = (each for deployment in status.deployments for each in deployment.tallies)
        finished = (each for each in stats if each.generated_tokens >= len(case.token_ids))
        return [(each.accepted_tokens, each.drafted_tokens) for each in finished]

    async with trial.deployed(client, case.model, _PIPELINE, "mtp") as deployment:
        check = await trial.check_tokens(client, deployment, "Drafter", case)
        if check.level == "fail":
            return [check.extended("Until then, use --speculation off.")]
        [(accepted, count)] = drafted(
            await asyncio.wait_for(client.wait_for(drafted), _STATS_DELAY_S)
        )
    if not count:
        return [DoctorCheck.of("fail", "Drafter", f"The MTP head never ran. {trial.SEND_REPORT}")]
    return [check.extended(f"Of the MTP head's {count} draft tokens, {accepted} were accepted.")]


async def _check_picture(client: Client, case: SelfTestCase | None) -> list[DoctorCheck]:
    if case is None:
        return [DoctorCheck.of("note", "Picture", f"mlx-vlm is not installed. {INSTALL_VLM}")]
    return await _check_plan(client, "Picture", _PIPELINE, case)
