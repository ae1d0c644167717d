"""Other people's measurements of mlx-lm, and the predictor's answers for the same set-ups."""

import json
from functools import cache
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

from thunderloom.domain.cluster_file import ClusterFile, SimulatedNode
from thunderloom.domain.deployment import Workload
from thunderloom.domain.plan import Member, Plan, Stage
from thunderloom.domain.tuning import Tuning
from thunderloom.models.catalogue import find_planning_model
from thunderloom.models.planner_inputs.config_only import describe_for_planning
from thunderloom.models.planner_inputs.simulated_cluster import simulate_cluster
from thunderloom.planner.prediction import Predictor

# mlx-lm prefills 2,048 tokens at a time, and its pipeline has one chunk in flight.
AS_MLX_LM = Tuning(chunk_tokens=2048, depth=1)


class Row(NamedTuple):
    model: str
    bits: str | None  # None: as published
    split: str  # "one", or "tensor" or "pipeline"
    macs: int
    decode: float
    prefill: float | None = None
    context: int = 1024
    chip: str = "M3 Ultra"
    fast_sync: bool = False
    source: str = ""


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

# Mostly single reports, with loose conditions. Tensor rows are over RDMA with fast synchronisation.
OTHERS = [
    Row("gpt-oss-120b", None, "one", 1, 89, chip="M5 Max", source="exo issue 2070"),
    Row("qwen3.6-35b-a3b", "8", "one", 1, 87.7, chip="M5 Max", source="exo's DFlash report"),
    Row("qwen3.6-35b-a3b", "4", "one", 1, 80.2, 753, chip="M2 Max", source="Rapid-MLX issue 1068"),
    Row("qwen3.5-9b", "4", "one", 1, 62.0, 397, chip="M2 Max", source="Rapid-MLX issue 1068"),
    Row("qwen3.8-27b", "4", "one", 1, 30.2, 1006, chip="M5 Max", source="oMLX's docs"),
    Row("qwen3-235b-a22b", "8", "one", 1, 19.5, source="Jeff Geerling"),
    *(
        Row(model, bits, "tensor", macs, decode, prefill, context, chip, True, source)
        for model, bits, macs, decode, prefill, context, chip, source in (
            ("qwen3-235b-a22b", "8", 2, 26.2, None, 1024, "M3 Ultra", "Jeff Geerling"),
            ("qwen3-235b-a22b", "8", 4, 31.9, None, 1024, "M3 Ultra", "Jeff Geerling"),
            ("qwen3.5-122b-a10b", "8", 2, 52.6, None, 1024, "M5 Max", "exo's DFlash report"),
            ("glm-5", "fp8", 2, 18.3, None, 1024, "M3 Ultra", "exo issue 1468"),
            ("glm-5", "fp8", 4, 23.7, None, 1024, "M3 Ultra", "exo issue 1468"),
            ("glm-5", "fp8", 2, 12.5, 127, 50_000, "M3 Ultra", "exo issue 1468"),
            ("muse-spark", None, 2, 25.0, None, 1024, "M5 Ultra", "Apple, second-hand"),
            ("muse-spark", None, 4, 36.7, None, 1024, "M5 Ultra", "Apple, second-hand"),
        )
    ),
    Row("muse-spark", None, "pipeline", 2, 15.7, chip="M5 Ultra", source="Apple, second-hand"),
]
# Jeff Geerling, with exo. No constant was fitted to these. The bit widths are not given with the
# figures, so only the 4-bit release of Kimi is certain.
GEERLING = [
    Row("kimi-k2-thinking", "4", "tensor", 2, 21.6, fast_sync=True),
    Row("kimi-k2-thinking", "4", "tensor", 4, 28.3, fast_sync=True),
]


@cache
def _describe(model, bits):
    if model != "glm-5":
        return describe_for_planning(model, bits)
    config = dict(find_planning_model("glm-5.2").config)  # the same, but for its shared indexers
    del config["index_topk_freq"], config["index_skip_topk_offset"]
    with TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(config))
        return describe_for_planning(folder, bits)


@cache
def _status(chip, macs):
    nodes = [SimulatedNode(name=f"n{index}", chip=chip, memory_gb=512) for index in range(macs)]
    return simulate_cluster(ClusterFile(nodes=nodes, link="thunderbolt5-rdma"))


def predict(row, tuning=AS_MLX_LM, context_tokens=None):
    spec, status = _describe(row.model, row.bits), _status(row.chip, row.macs)
    names, count = [node.name for node in status.nodes], spec.layer_count
    if row.split == "pipeline":
        edges = [count * index // row.macs for index in range(row.macs + 1)]
        stages = [Stage.on(name, edges[at], edges[at + 1] - 1) for at, name in enumerate(names)]
    else:
        stages = [Stage(first=0, last=count - 1, members=[Member(node=name) for name in names])]
    workload = Workload(context_tokens=context_tokens or 2 * row.context, tuning=tuning)
    return Predictor(spec, status, workload, row.context).predict(Plan.of(*stages))


def decode_error(row):
    speeds = predict(row)
    rate = speeds.hopeful_decode_tokens_per_second if row.fast_sync else None
    return (rate or speeds.decode_tokens_per_second) / row.decode - 1


def prefill_error(row):
    return predict(row).prefill_tokens_per_second / row.prefill - 1


def median_and_worst(errors):
    sizes = [abs(error) for error in errors]
    return median(sizes), max(sizes)
