"""Measurements and remembered plans, and what the search and Compare make of them."""

import pytest

from tests.planner.prediction.test_predictor import SPEC, cluster, mac
from thunderloom.domain.deployment import DeployRequest, Workload
from thunderloom.domain.history import (
    MAX_MEASUREMENTS_PER_MODEL,
    History,
    PlanMeasurement,
    RememberedDeployment,
)
from thunderloom.domain.metrics import DecodeTiming, PrefillTiming
from thunderloom.domain.plan import Plan
from thunderloom.planner.comparison import compare_plans, verdict
from thunderloom.planner.history import adds_news, conditions_of, remembered_request
from thunderloom.planner.prediction import Predictor
from thunderloom.planner.search import best_plans
from thunderloom.planner.tuning_candidates import candidates

MODEL, ONE, TENSOR = SPEC.source.ref, "a:0-29", "a+b:0-29"


def macs(names="ab", chip="Apple M3 Ultra", **link):
    return cluster(*(mac(name, chip) for name in names), **link)


def measured(plan, rate, status, at_s=1, is_timed=False):
    plan, ms = Plan.parse(plan), 1000 / rate
    compute_ms = dict.fromkeys(plan.nodes, ms)
    pace = DecodeTiming(
        fingerprint=SPEC.fingerprint, context_tokens=30, latency_ms=ms, compute_ms=compute_ms
    )
    return PlanMeasurement(
        model=MODEL,
        fingerprint=SPEC.fingerprint,
        plan=plan,
        workload=Workload(),
        measured_s=at_s,
        conditions=conditions_of(status),
        decode_tokens_per_second=rate,
        context_tokens=30,
        paces=[pace],
        prefill=PrefillTiming(tokens=100, first_token_ms=500),
        is_timed=is_timed,
    )


def knowing(status, *measurements):
    return status.model_copy(update={"history": History(measurements=measurements)})


def best(status):
    return str(best_plans(SPEC, status, Workload())[0].plan)


def test_histories_merge_to_the_same_in_any_order_and_forgetting_spreads():
    old, new = (History(measurements=[measured(ONE, rate, macs(), rate)]) for rate in (1, 2))
    assert old.merged(new).measurements == new.measurements
    assert new.merged(old) is new
    forgotten = History(forgotten_s={MODEL: 3})
    assert not new.merged(forgotten).measurements
    assert forgotten.merged(new) is forgotten


def test_a_model_keeps_only_its_latest_plans():
    items = [measured(f"a:0-{cut},b:{cut + 1}-29", 5, macs(), cut + 1) for cut in range(20)]
    kept = History().merged(History(measurements=items)).measurements
    assert list(kept) == items[-MAX_MEASUREMENTS_PER_MODEL:]


def test_a_remembered_request_loses_only_its_plan_when_a_mac_is_away():
    request = DeployRequest(model=MODEL, plan=TENSOR, context_tokens=512)
    history = History(deployments={MODEL: RememberedDeployment(request=request, applied_s=1)})
    both, one = (macs(names).model_copy(update={"history": history}) for names in ("ab", "a"))
    assert remembered_request(both, MODEL) == request
    assert remembered_request(one, MODEL) == DeployRequest(model=MODEL, context_tokens=512)
    assert remembered_request(both, "other") == DeployRequest(model="other")


def test_what_one_plan_taught_outlasts_its_deployment():
    status = knowing(macs(), measured(ONE, 2, macs()))
    predictor = Predictor(SPEC, status, Workload())
    assert predictor.predict(Plan.parse(ONE)).decode_tokens_per_second == 2
    assert predictor.predict(Plan.parse("a:0-28,b:29-29")).decode_tokens_per_second < 2.2


@pytest.mark.parametrize("chip", ["Apple M3 Ultra", "Unknown"])
def test_the_search_chooses_the_timed_winner_until_its_link_changes(chip):
    fast, slow = macs(chip=chip), macs(chip=chip, capacity_bytes_per_s=1e5)
    timings = measured(ONE, 10, fast, is_timed=True), measured(TENSOR, 10.2, fast, is_timed=True)
    assert best(knowing(fast, *timings)) == TENSOR
    assert len(Plan.parse(best(knowing(slow, *timings))).nodes) == 1
    assert [row.is_current for row in compare_plans(SPEC, knowing(slow, *timings))] == [1, 0]


def test_a_new_mac_reopens_the_question():
    status = knowing(macs("abc"), measured(ONE, 1, macs(), is_timed=True))
    assert best(status) != ONE


def test_casual_use_does_not_replace_a_timing_that_still_holds():
    timed, slow = measured(TENSOR, 10, macs(), is_timed=True), macs(capacity_bytes_per_s=1e5)
    assert not adds_news(measured(TENSOR, 5, macs()), timed)
    assert adds_news(measured(TENSOR, 5, slow), timed)


@pytest.mark.parametrize(
    ("rate", "start"),
    [(15, "More Macs are worth it"), (10.1, "One Mac is as"), (5, "One Mac is f")],
)
def test_compare_says_whether_a_second_mac_is_worth_it(rate, start):
    status = knowing(macs(), measured(ONE, 10, macs()), measured(TENSOR, rate, macs()))
    rows = {str(row.measured.plan): row for row in compare_plans(SPEC, status)}
    assert verdict(compare_plans(SPEC, status)).startswith(start)
    assert rows[TENSOR].speed_up == pytest.approx(rate / 10)
    unmeasured = Predictor(SPEC, macs(), Workload(), 30).predict(Plan.parse(ONE))
    assert rows[ONE].predicted_decode == unmeasured.decode_tokens_per_second


def test_tune_tries_the_best_single_mac_and_splits_that_really_use_the_other():
    status = cluster(mac("a"), mac("b", "Apple M4 Pro"))
    single, *splits = candidates(SPEC, status, Workload())
    assert str(single) == ONE
    assert {len(list(plan.stages)) for plan in splits} == {1, 2}
    assert all(len(stage.layers) > 1 for plan in splits for stage in plan.stages)
