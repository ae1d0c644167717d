"""`make accuracy`: predicted against measured speed and memory. Run it on an idle machine."""

import os

# Set before the imports. The agents, their workers and their profilers all inherit them.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["THUNDERLOOM_HOST"] = "127.0.0.1"
os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"

import argparse
import asyncio
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from tests.benchmarks.versus import report
from tests.benchmarks.versus.models import QWEN2, prompt, seeded, smollm
from tests.support import namespaces, network
from tests.support.cluster import deploy, until
from tests.support.split_checkpoints import describe_model
from thunderloom.domain.deployment import Deployment
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.profile import ProfileRequest
from thunderloom.domain.request import Request
from thunderloom.domain.sampling import Sampling
from thunderloom.domain.tuning import Tuning
from thunderloom.domain.units import MB
from thunderloom.launch.local_nodes import local_nodes
from thunderloom.planner.memory_model.footprint import footprints
from thunderloom.planner.prediction import Predictor
from thunderloom.protocol.client import Client
from thunderloom.protocol.home import Home

MODELS = {"qwen2": lambda: seeded(QWEN2), "smollm": smollm}
MEGABITS = 20
CONTEXT_TOKENS = 512
REPLY_TOKENS = 24
PROMPT_TOKENS = CONTEXT_TOKENS - REPLY_TOKENS
# The memory plan is for the largest chunk and batch that are allowed, so they must be the ones run.
TUNING = Tuning(speculation="off", chunk_tokens=256, batch_limit=1)
DECODE_TOLERANCE, MEMORY_TOLERANCE = 0.15, 0.10


@dataclass
class Trial:
    """One plan. Each list has a value in tokens/s for each round."""

    title: str
    spec: ModelSpec
    deployment: Deployment
    prefill: float = 0  # measured once, before the rounds
    profiled_prefill: list[float] = field(default_factory=list)
    measured: list[float] = field(default_factory=list)
    profiled: list[float] = field(default_factory=list)
    corrected: list[float] = field(default_factory=list)
    memory: dict[str, tuple[int, int]] = field(default_factory=dict)  # planned and peak, by node


async def try_plans(home, model, plans, rounds):
    """All plans are deployed at once and take turns, with fresh profiles before each round."""
    async with Client(home) as client:
        await client.measure_links()
        trials = await asyncio.gather(*(_deploy(client, home, model, *plan) for plan in plans))
        for trial in trials:
            result = await _answer(client, trial)
            trial.prefill = 1000 * PROMPT_TOKENS / result.time_to_first_token_ms
        for _ in range(rounds):
            await _profile(client, model)
            for trial in trials:
                await _measure(client, trial)
        for trial in trials:
            trial.memory = _memory(trial)
    return trials


async def _deploy(client, home, model, title, plan):
    """From a folder of its own, since deploying a model again would replace it."""
    folder = Path(tempfile.mkdtemp(dir=home.path))
    for file in model.iterdir():
        (folder / file.name).symlink_to(file)
    deployment = await deploy(client, folder, plan, context_tokens=CONTEXT_TOKENS, tuning=TUNING)
    return Trial(title, await client.describe(str(folder)), deployment)


async def _profile(client, model):
    async for news in client.profile(ProfileRequest(model=str(model), again=True)):
        if news.problem:
            raise RuntimeError(str(news.problem))


async def _measure(client, trial):
    """Both predictions come first, so the correction is from the round before."""
    profiled = await _predict(client, trial, False)
    trial.profiled.append(profiled.decode_tokens_per_second)
    trial.profiled_prefill.append(profiled.prefill_tokens_per_second)
    trial.corrected.append((await _predict(client, trial, True)).decode_tokens_per_second)
    latencies_ms = (await _answer(client, trial)).token_latencies_ms[1:]
    trial.measured.append(1000 / median(latencies_ms))


async def _predict(client, trial, corrected):
    status = await client.status()
    status = status if corrected else status.model_copy(update={"deployments": ()})
    predictor = Predictor(trial.spec, status, trial.deployment.workload, PROMPT_TOKENS)
    prediction = predictor.predict(trial.deployment.plan)
    assert prediction.basis == ("running" if corrected else "profiles")
    return prediction


async def _answer(client, trial):
    """It fills the context. The prompt is the same each time, so it is read only once."""
    key = trial.deployment.id
    sampling = Sampling(temperature=0, min_tokens=REPLY_TOKENS, max_tokens=REPLY_TOKENS)
    (result,) = await client.complete(key, Request(prompt=prompt(PROMPT_TOKENS), sampling=sampling))
    await until(client, lambda status: not any(t.running for t in status.deployment(key).tallies))
    return result


def _memory(trial):
    deployment, spec = trial.deployment, trial.spec
    planned = footprints(spec, deployment.plan, deployment.workload)
    return {
        worker.node: (planned[worker.node].widened(spec).total_bytes, _peak_bytes(worker.pid))
        for worker in deployment.workers
    }


def _peak_bytes(pid):
    """The most that the whole process has held since it started, as Linux counts it."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith("VmHWM:"))


async def on_loopback(folder, model, last, rounds):
    plans = [("One node", f"node1:0-{last}"), *_split_plans("node1", "node2", last, "loopback")]
    async with local_nodes(Home(folder), 2):
        return await try_plans(Home(folder), model, plans, rounds)


def on_a_slow_link(folder, model, last, rounds):
    async def pair_and_try(code):
        async with Client(near.home) as client:
            await client.pair(namespaces.FAR_ADDRESS, code)
        plans = _split_plans("far", "near", last, f"{MEGABITS} Mbit/s")
        return await try_plans(near.home, model, plans, rounds)

    with namespaces.agents_on_a_cable(folder, MEGABITS) as cable:
        near, far = cable.near, cable.far
        # One packet's worth. A larger bucket would let a whole sum through at no cost.
        near.limit_rate("to-far", MEGABITS, burst="1600")
        far.limit_rate("to-near", MEGABITS, burst="1600")
        return near.run(pair_and_try(namespaces.find_each_other(cable)[1].pairing_code))


def _split_plans(first, second, last, link):
    return [
        (f"Pipeline, {link}", f"{first}:0-{last // 2},{second}:{last // 2 + 1}-{last}"),
        (f"Tensor, {link}", f"{first}+{second}:0-{last}"),
    ]


def show(trials):
    print("| Plan | Decode, tokens/s | From profiles | Corrected | Prefill | From profiles |")
    print("|---" * 6 + "|")
    for trial in trials:
        measured, prefill = trial.measured, trial.prefill
        prefill_predicted = median(trial.profiled_prefill)
        cells = [
            f"{median(measured):.1f} ({min(measured):.1f} to {max(measured):.1f})",
            *(_decode_error(rates, measured) for rates in (trial.profiled, trial.corrected)),
            f"{prefill:.0f} | {prefill_predicted:.0f}, {prefill_predicted / prefill - 1:+.0%}",
        ]
        print(f"| {trial.title} | {' | '.join(cells)} |")
    print("\n| Plan | Node | Peak, MB | Planned, MB |\n" + "|---" * 4 + "|")
    for trial in trials:
        for node, (planned, peak) in trial.memory.items():
            error = planned / peak - 1
            verdict = f"{planned / MB:.0f}, {error:+.1%}{_mark(0 <= error <= MEMORY_TOLERANCE)}"
            print(f"| {trial.title} | {node} | {peak / MB:.0f} | {verdict} |")


def _decode_error(predicted, measured):
    error = median(predicted) / median(measured) - 1
    return f"{median(predicted):.1f}, {error:+.0%}{_mark(abs(error) <= DECODE_TOLERANCE)}"


def _mark(holds):
    return "" if holds else " **missed**"


def main():
    parser = argparse.ArgumentParser("python -m tests.benchmarks.accuracy", description=__doc__)
    parser.add_argument("--model", choices=MODELS, default="qwen2")
    parser.add_argument("--rounds", type=int, choices=range(1, 10), default=3)
    parser.add_argument("--only", choices=("loopback", "slow-link"))
    arguments = parser.parse_args()
    model, started_s, trials = MODELS[arguments.model](), time.monotonic(), []
    last = describe_model(str(model)).layer_count - 1
    print(report.machine(), end="\n\n", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.only != "slow-link":
            trials += asyncio.run(
                on_loopback(Path(scratch, "local"), model, last, arguments.rounds)
            )
        if not network.can_make_namespaces():
            print("The slow link is left out: it needs root on Linux.\n")
        elif arguments.only != "loopback":
            trials += on_a_slow_link(Path(scratch), model, last, arguments.rounds)
    show(trials)
    minutes = (time.monotonic() - started_s) / 60
    print(f"\nMedians of {arguments.rounds} rounds. It took {minutes:.1f} minutes.")


if __name__ == "__main__":
    main()
