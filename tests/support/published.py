"""Other people's measurements of mlx-lm, and the predictor's answers for the same set-ups."""

from functools import cache
from statistics import median
from typing import NamedTuple

from thunderloom.domain.cluster_file import ClusterFile, SimulatedNode
from thunderloom.domain.deployment import Workload
from thunderloom.domain.plan import Member, Plan, Stage
from thunderloom.domain.tuning import Tuning
from thunderloom.models.planner_inputs.config_only import describe_for_planning
from thunderloom.models.planner_inputs.simulated_cluster import simulate_cluster
from thunderloom.planner.prediction import Predictor

# mlx-lm prefills 2,048 tokens at a time, and its pipeline has one chunk in flight.
AS_MLX_LM = Tuning(chunk_tokens=2048, depth=1)


class Row(NamedTuple):
    model: str
    bits: str
    split: str  # "one", or "tensor" or "pipeline"
    macs: int
    decode: float
    prefill: float | None = None
    context: int = 1024
    chip: str = "M3 Ultra"


# guruswami-ai/mlx-benchmarks, March 2026: M3 Ultras on a Thunderbolt 5 RDMA mesh, mlx-lm 0.30.8.
GURUSWAMI = [
    Row("llama-3.1-8b", "4", "one", 1, 119.1, 1551),
    Row("llama-3.1-8b", "4", "one", 1, 85.0, 1253, context=16384),
    Row("llama-3.1-8b", "8", "one", 1, 73.9, 1525),
    Row("qwen2.5-32b", "4", "one", 1, 31.5, 349),
    Row("qwen2.5-32b", "4", "tensor", 2, 21.6, 577),
    Row("qwen2.5-32b", "4", "tensor", 4, 18.4, 912),
    Row("qwen2.5-32b", "4", "pipeline", 2, 30.2, 339),
    Row("qwen2.5-32b", "4", "pipeline", 4, 28.6, 340),
    Row("qwen2.5-32b", "8", "one", 1, 18.4, 287),
    Row("qwen2.5-32b", "8", "tensor", 2, 17.0, 563),
    Row("mixtral-8x7b", "4", "one", 1, 69.1, 788),
    Row("mixtral-8x7b", "4", "tensor", 2, 43.8, 1302),
    Row("mixtral-8x7b", "4", "tensor", 4, 44.7, 2096),
    Row("mixtral-8x7b", "4", "pipeline", 2, 62.5, 791),
    Row("mixtral-8x7b", "4", "pipeline", 4, 53.7, 783),
    Row("llama-3.1-405b", "4", "one", 1, 2.99, 28),
    Row("llama-3.1-405b", "4", "tensor", 2, 4.31, 51),
    Row("llama-3.1-405b", "4", "tensor", 4, 6.44, 95),
    Row("deepseek-v3.2", "4", "one", 1, 20.2, 234),
    Row("deepseek-v3.2", "4", "tensor", 2, 16.2, 304),
    Row("deepseek-v3.2", "4", "tensor", 4, 16.9, 597),
    Row("kimi-k2.5", "4", "tensor", 2, 14.3, 362),
    Row("kimi-k2.5", "4", "tensor", 4, 16.1, 555),
]

# mlx-lm's BENCHMARKS.md. Its prefill is near 1,600 at each width.
MLX_LM = [
    Row("qwen3-4b", bits, "one", 1, decode, 1600, context=2048, chip="M4 Max")
    for bits, decode in (("16", 52.5), ("8", 86.9), ("4", 134.5))
]

ROWS = GURUSWAMI + MLX_LM

# Jeff Geerling, with exo, which turns fast synchronisation on. No constant was fitted to these.
# The bit widths are not given with the figures, so only the 4-bit release of Kimi is certain.
GEERLING = [
    Row("kimi-k2-thinking", "4", "tensor", 2, 21.6),
    Row("kimi-k2-thinking", "4", "tensor", 4, 28.3),
]

_describe = cache(describe_for_planning)


@cache
def _status(chip, macs):
    nodes = [SimulatedNode(name=f"n{index}", chip=chip, memory_gb=512) for index in range(macs)]
    return simulate_cluster(ClusterFile(nodes=nodes, link="thunderbolt5-rdma"))


def predict(row):
    spec, status = _describe(row.model, row.bits), _status(row.chip, row.macs)
    names, count = [node.name for node in status.nodes], spec.layer_count
    if row.split == "pipeline":
        edges = [count * index // row.macs for index in range(row.macs + 1)]
        stages = [Stage.on(name, edges[at], edges[at + 1] - 1) for at, name in enumerate(names)]
    else:
        stages = [Stage(first=0, last=count - 1, members=[Member(node=name) for name in names])]
    workload = Workload(context_tokens=2 * row.context, tuning=AS_MLX_LM)
    return Predictor(spec, status, workload, row.context).predict(Plan.of(*stages))


def decode_error(row):
    return predict(row).decode_tokens_per_second / row.decode - 1


def prefill_error(row):
    return predict(row).prefill_tokens_per_second / row.prefill - 1


def median_and_worst(errors):
    sizes = [abs(error) for error in errors]
    return median(sizes), max(sizes)
