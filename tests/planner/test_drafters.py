"""What an MTP head or DFlash asks of a plan, and what it is predicted to give."""

import pytest

from tests.support.simulated_clusters import macs
from tests.support.specs import make_node, make_spec
from thunderloom.domain.deployment import DeployRequest, Workload
from thunderloom.domain.drafters import head_references
from thunderloom.domain.model import DrafterSpec, ModelSource
from thunderloom.domain.plan import Plan
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.domain.tuning import Tuning
from thunderloom.domain.units import GB, MB
from thunderloom.planner.decision import as_it_would_run, decide
from thunderloom.planner.memory_model.footprint import footprints
from thunderloom.planner.prediction.predictor import Predictor
from thunderloom.planner.validation import find_problems

MTP = DrafterSpec(kind="mtp", family="qwen3_5", tap_width=4096, max_tokens=3)
HEAD = make_spec(1, drafter=MTP, architecture="qwen3_5", embedding_bytes=0, head_bytes=0)
PLAIN = make_spec(architecture="qwen3_5", own_drafter=HEAD)
SPEC = PLAIN.drafted_for(Tuning())


@pytest.mark.parametrize(
    ("plan", "borrowed_mb"), [("b:0-29", 0), ("a:0-9,b:10-29", 512), ("a+b:0-29", 1024)]
)
def test_the_leader_holds_the_head_and_what_it_lacks_of_the_embedding_and_output_head(
    plan, borrowed_mb
):
    before, after = (footprints(spec, Plan.parse(plan), Workload()) for spec in (PLAIN, SPEC))
    assert after.get("a") == before.get("a")
    assert after["b"].weight_bytes - before["b"].weight_bytes == GB + borrowed_mb * MB
    assert after["b"].working_bytes > before["b"].working_bytes + 8192 * 4096


def test_a_model_that_fits_only_without_its_head_runs_without_it_unless_it_was_asked_for():
    plan = Plan.parse("a:0-29")
    room_gb = footprints(PLAIN, plan, Workload())["a"].total_bytes / GB + 0.5
    tight, roomy = (Status(nodes=[make_node("a", gb, this_mac=True)]) for gb in (room_gb, 64))
    request = DeployRequest(model="example/model", plan=plan)
    assert decide(request, SPEC, roomy).workload.tuning.speculation == "auto"
    assert decide(request, SPEC, tight).workload.tuning.speculation == "lookup"
    assert [as_it_would_run(SPEC, None, Workload(), s).draft for s in (roomy, tight)] == [
        HEAD,
        None,
    ]
    with pytest.raises(ThunderloomError, match="The draft model takes"):
        decide(request.model_copy(update={"tuning": Tuning(speculation="mtp")}), SPEC, tight)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"hidden_size": 2048}, "its hidden size is 2,048, not 4,096"),
        ({"drafter": MTP.model_copy(update={"family": "glm4_moe"})}, "it is a head for"),
        (
            {"drafter": DrafterSpec(kind="dflash", taps=(1, 33), tap_width=1, max_tokens=15)},
            "it was made for 34 layers, not 30",
        ),
    ],
)
def test_another_models_drafter_is_refused(changes, reason):
    spec = PLAIN.drafted_by(HEAD.model_copy(update=changes))
    (problem,) = find_problems(spec, Plan.parse("a:0-29"), [make_node("a")], Workload())
    assert reason in problem.cause


def test_a_head_is_looked_for_under_its_models_name():
    spec = make_spec(architecture="qwen3_5", source=ModelSource(ref="org/Qwen3.5-9B-4bit"))
    names = [ref.removeprefix("org/Qwen3.5-9B-") for ref in head_references(spec)]
    assert names == ["MTP-4bit", "MTP-bf16", "MTP"]
    assert head_references(make_spec()) == head_references(PLAIN) == []


def test_the_prediction_counts_drafts_beside_plain_decode():
    status, plan = macs(a=("M4 Max", 64), b=("M4 Max", 64)), Plan.parse("a:0-14,b:15-29")
    plain, drafted = (Predictor(spec, status, Workload()).predict(plan) for spec in (PLAIN, SPEC))
    assert plain.drafted is None
    assert drafted.decode_tokens_per_second == plain.decode_tokens_per_second
    gain = drafted.drafted.decode_tokens_per_second / plain.decode_tokens_per_second
    assert 1.15 < gain < 1 + 0.7 + 0.7**2 + 0.7**3
    assert drafted.drafted.condition == "if 70% of drafts are accepted"
