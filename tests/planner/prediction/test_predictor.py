from itertools import permutations
from math import inf
from time import process_time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.specs import make_node, make_spec
from thunderloom.domain.deployment import Deployment, Workload
from thunderloom.domain.metrics import DecodeTiming, EngineStats
from thunderloom.domain.model import CacheCapabilities
from thunderloom.domain.node import Hardware, Link, NodeSettings
from thunderloom.domain.plan import Member, Plan, Stage
from thunderloom.domain.speed import NodeSpeed
from thunderloom.domain.status import Status
from thunderloom.domain.tuning import Compression, Tuning
from thunderloom.domain.units import GB
from thunderloom.models.planner_inputs.config_only import describe_for_planning
from thunderloom.planner.prediction import Predictor

SPEC = make_spec(caching=CacheCapabilities(batches=True))
SLOW = NodeSpeed(weight_bytes_per_s=10 * GB, cache_bytes_per_s=GB, flops_per_s=1e11, layer_ms=1)
ONE, PIPELINE, TENSOR = "a:0-29", "a:0-14,b:15-29", "a+b:0-29"


def mac(name, chip="Apple M3 Ultra", **changes):
    hardware = Hardware(chip=chip, memory_bytes=512 * GB, os="macOS")
    return make_node(name, hardware=hardware, **changes)


def cluster(*nodes, **link):
    nodes = nodes or [mac(name) for name in "abcd"]
    facts = {"kind": "other", "interface": None, "address": "", "rtt_ms": 0.5}
    facts |= {"capacity_bytes_per_s": 5e9} | link
    links = [Link(source=a.name, target=b.name, **facts) for a, b in permutations(nodes, 2)]
    return Status(nodes=nodes, links=links)


def predict(plan, status=None, spec=SPEC, prompt=1024, concurrency=1, **tuning):
    workload = Workload(context_tokens=65536, concurrency=concurrency, tuning=Tuning(**tuning))
    return Predictor(spec, status or cluster(), workload, prompt).predict(Plan.parse(plan))


def token_ms(*args, **kwargs):
    return 1000 / predict(*args, **kwargs).decode_tokens_per_second


@st.composite
def one_lap_stages(draw):
    names = draw(st.permutations("abcd"))
    seams = sorted(draw(st.sets(st.integers(1, 3))))
    cuts = sorted(draw(st.sets(st.integers(1, 29), min_size=len(seams), max_size=len(seams))))
    members = [Member(node=name, share=draw(st.integers(1, 5))) for name in names]
    return [
        Stage(first=first, last=stop - 1, members=members[low:high])
        for first, stop, low, high in zip(
            [0, *cuts], [*cuts, 30], [0, *seams], [*seams, 4], strict=True
        )
    ]


@settings(max_examples=30)
@given(one_lap_stages())
def test_a_token_takes_the_sum_of_its_stages_and_hops(stages):
    status = cluster(mac("a"), mac("b", "Apple M1"), mac("c", "Apple M4 Pro"), mac("d"))
    predictor = Predictor(SPEC, status, Workload())
    expected_ms = sum(
        predictor.hop_ms(stages[at - 1].nodes[-1], stage.nodes[0], carries_hidden=at > 0)
        + predictor.stage_ms(stage)
        for at, stage in enumerate(stages)
    )
    prediction = predictor.predict(Plan.of(*stages))
    assert 1000 / prediction.decode_tokens_per_second == pytest.approx(expected_ms)


def test_each_lap_of_an_interleaved_plan_pays_its_hops():
    hops_ms = token_ms(PIPELINE) - token_ms(ONE)
    twice = token_ms("a:0-6,b:7-14,a:15-22,b:23-29") - token_ms(ONE)
    assert twice == pytest.approx(2 * hops_ms, rel=0.01)
    assert token_ms("b:0-9,a:10-19,b:20-29") == pytest.approx(token_ms(ONE) + twice, rel=0.001)


def test_replicas_add_throughput_but_not_speed():
    one, two = predict(ONE), predict("a:0-29;b:0-29")
    assert two.decode_tokens_per_second == one.decode_tokens_per_second
    assert two.throughput_tokens_per_second == 2 * one.throughput_tokens_per_second


def test_a_tensor_stage_waits_for_its_slowest_member():
    status = cluster(mac("a"), mac("b", "Apple M4 Pro"))
    assert (
        token_ms("a*3+b:0-29", status) < token_ms(TENSOR, status) < token_ms("a+b*3:0-29", status)
    )


def test_nothing_is_predicted_without_a_speed_or_a_link():
    on_cpu = mac("c", settings=NodeSettings(device="cpu"))
    status = cluster(mac("a"), mac("b", "Intel Xeon"), on_cpu)
    assert list(map(Predictor(SPEC, status, Workload()).knows_speed, "abcz")) == [1, 0, 0, 0]
    assert predict(PIPELINE, status) is None
    unlinked = Status(nodes=[mac("a"), mac("b")])
    assert Predictor(SPEC, unlinked, Workload()).hop_ms("a", "b") == inf
    assert predict(PIPELINE, unlinked) is predict(TENSOR, unlinked) is None


@pytest.mark.parametrize(
    "plan", ["a:0-99", "a:0-9,b:10-19,c:20-24,b:25-29", "a:0-9", "a:0-9,b:5-29"]
)
def test_nothing_is_predicted_for_a_plan_that_cannot_run(plan):
    assert predict(plan) is None


def test_a_profile_of_this_model_beats_the_preset_which_beats_other_profiles():
    def basis(chip, fingerprint):
        return predict(ONE, cluster(mac("a", chip, speeds={fingerprint: SLOW}))).basis

    assert basis("Apple M1", SPEC.fingerprint) == "profiles"
    assert basis("Apple M1", "another") == "presets"
    assert basis(None, "another") == "profiles"


def test_a_profiles_rates_are_used_unchanged():
    status = cluster(mac("a", speeds={SPEC.fingerprint: SLOW}))
    weights_ms, cache_ms = 100 * 30.5, 30 * 1024 * 4096 / GB * 1000
    assert token_ms(ONE, status) == pytest.approx(weights_ms + cache_ms + 30, rel=0.001)


def test_a_measured_all_reduce_is_used_and_leaves_no_fast_sync_estimate():
    fast, slow = (predict(TENSOR, cluster(all_reduce_ms=ms)) for ms in (1, 2))
    extra_ms = 1000 / slow.decode_tokens_per_second - 1000 / fast.decode_tokens_per_second
    assert extra_ms == pytest.approx(2 * 30 + 2)  # and one each for the embedding and the head
    assert fast.hopeful_decode_tokens_per_second is None
    assert predict(PIPELINE).hopeful_decode_tokens_per_second is None
    assert predict(TENSOR).hopeful_decode_tokens_per_second > 1000 / token_ms(TENSOR)


def test_an_all_reduce_may_be_measured_as_quicker_than_a_round_trip():
    fast, slow = (token_ms(TENSOR, cluster(all_reduce_ms=ms)) for ms in (0.1, 1.1))
    assert slow - fast == pytest.approx(2 * 30 + 2)


def test_rdma_shortens_all_reduces_whatever_was_measured_over_tcp():
    over_rdma = token_ms(TENSOR, cluster(rdma=True))
    assert token_ms(TENSOR, cluster(rdma=True, all_reduce_ms=1)) == over_rdma
    assert over_rdma < token_ms(TENSOR) - 25


def test_prefill_chunks_overlap_across_stages():
    alone = predict(ONE, prompt=8192, chunk_tokens=256).first_token_ms
    for tuning, part in [({}, 1 / 2), ({"schedule": "fill-drain"}, 3 / 4), ({"depth": 1}, 1)]:
        split = predict(PIPELINE, prompt=8192, chunk_tokens=256, **tuning).first_token_ms
        assert split == pytest.approx(alone * part, rel=0.06)


def test_compression_helps_on_a_slow_link():
    wifi = cluster(capacity_bytes_per_s=1e6)
    whole, packed = (
        predict(PIPELINE, wifi, compression=Compression(kind=kind)).first_token_ms
        for kind in ("none", "4-bit")
    )
    assert packed < 0.45 * whole


def test_cpu_nodes_send_float32():
    def hop_ms(device):
        nodes = [mac(name, settings=NodeSettings(device=device)) for name in "ab"]
        predictor = Predictor(SPEC, cluster(*nodes, capacity_bytes_per_s=1e6), Workload())
        return predictor.hop_ms("a", "b") - predictor.hop_ms("a", "b", carries_hidden=False)

    assert (hop_ms("metal"), hop_ms("cpu")) == pytest.approx((8.192, 16.384))


def test_throughput_is_limited_by_the_kv_budget_and_the_batch_limit():
    def streams(**limits):
        prediction = predict(ONE, prompt=60_000, **limits)
        return prediction.throughput_tokens_per_second / prediction.decode_tokens_per_second

    assert streams() == streams(concurrency=8, batch_limit=1) == pytest.approx(1)
    assert 1 < streams(concurrency=8, batch_limit=2) < streams(concurrency=8) < 8


def test_a_batch_reads_more_experts_but_no_more_of_a_dense_model():
    def growth(name):
        spec = describe_for_planning(name)
        predictor, whole = Predictor(spec, cluster(), Workload()), Stage.on("a", 0, 30)
        return predictor.stage_ms(whole, rows=8) / predictor.stage_ms(whole)

    assert growth("llama-3.1-8b") < 2 < growth("mixtral-8x7b")


@pytest.mark.parametrize(
    ("model", "plan", "most"),
    [("gemma-3-4b", "a:0-4", 1), ("gemma-3-4b", "a:0-33", 1.5), ("deepseek-v3.2", "a:0-60", 1.4)],
)
def test_windows_and_sparse_attention_limit_the_cost_of_a_long_context(model, plan, most):
    spec, stage = describe_for_planning(model), next(Plan.parse(plan).stages)
    short, long = (
        Predictor(spec, cluster(), Workload(context_tokens=65536), prompt).stage_ms(stage)
        for prompt in (2048, 65536)
    )
    assert short <= long <= most * short


def running(plan, latency_ms, fingerprint=SPEC.fingerprint, **compute_ms):
    plan = Plan.parse(plan)
    pace = DecodeTiming(
        fingerprint=fingerprint, context_tokens=1024, latency_ms=latency_ms, compute_ms=compute_ms
    )
    deployment = Deployment(
        id="d",
        epoch=1,
        model=SPEC.source.ref,
        plan=plan,
        workload=Workload(),
        coordinator="a",
        state="ready",
        workers=(),
        tallies=[EngineStats(leader=plan.replicas[0].leader, pace=pace)],
    )
    return cluster().model_copy(update={"deployments": (deployment,)})


def test_a_running_pipeline_corrects_every_plan_on_its_nodes():
    status = running(PIPELINE, 160, a=100, b=50)
    assert token_ms(PIPELINE, status) == pytest.approx(160)
    assert token_ms(ONE, status) == pytest.approx(200, rel=0.03)
    assert predict(TENSOR, status).basis == "running"
    assert predict("a+c:0-29", status).basis == "presets"
    assert token_ms("c:0-29", status) == token_ms("c:0-29")


@pytest.mark.parametrize("compute_ms", [20, 400])
def test_a_running_tensor_stage_is_predicted_as_measured(compute_ms):
    status = running(TENSOR, compute_ms + 2, a=compute_ms, b=compute_ms)
    assert token_ms(TENSOR, status) == pytest.approx(compute_ms + 2)
    assert predict(TENSOR, status).hopeful_decode_tokens_per_second is None
    assert token_ms(ONE, status) <= token_ms(ONE)  # slow all-reduces are not blamed on the Mac


def test_the_same_model_in_other_bits_is_not_corrected():
    assert predict(ONE, running(ONE, 500, "another", a=500)) == predict(ONE)


def test_a_prediction_is_fast_enough_for_dragging_layers():
    predictor = Predictor(describe_for_planning("llama-3.1-405b"), cluster(), Workload())
    plans = [Plan.parse(f"a*2+b:0-{cut},c:{cut + 1}-110,d:111-125") for cut in range(100)]
    started_s = process_time()
    assert all(map(predictor.predict, plans))
    assert (process_time() - started_s) / len(plans) < 0.002
