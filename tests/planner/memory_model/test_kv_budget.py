import pytest

from tests.support.specs import make_node, make_spec
from thunderloom.domain.deployment import Workload
from thunderloom.domain.model import CacheCapabilities, LayerSpec
from thunderloom.domain.plan import Plan
from thunderloom.domain.tuning import MAX_DRAFT_TOKENS, Tuning
from thunderloom.planner.memory_model.footprint import footprints
from thunderloom.planner.memory_model.kv_budget import MAX_BLOCKS, kv_costs
from thunderloom.planner.validation import find_problems

PLAIN = LayerSpec(weight_bytes=1, cache_bytes_per_token=4096, cache_group=64)
WINDOWED = PLAIN.model_copy(update={"cache_window": 128})
RECURRENT = LayerSpec(weight_bytes=1, state_bytes=1 << 20)
STATELESS = LayerSpec(weight_bytes=1)


def spec_of(*layers):
    return make_spec().model_copy(update={"layers": layers})


def costs(layers, plan, **workload):
    return kv_costs(spec_of(*layers), Plan.parse(plan).replicas[0], Workload(**workload))


def footprint(layer, **tuning):
    workload = Workload(tuning=Tuning(**tuning))
    return footprints(spec_of(layer), Plan.parse("a:0"), workload)["a"]


@pytest.mark.parametrize("plan", ["a:0-3", "a:0-1,b:2,c:3", "a*3+b:0-3", "a:0,b:1,a:2,b:3"])
@pytest.mark.parametrize("concurrency", [1, 3, 49])
def test_the_requested_concurrency_fits_with_draft_tokens(plan, concurrency):
    found = costs([PLAIN, WINDOWED, RECURRENT, STATELESS], plan, concurrency=concurrency)
    assert 0.4 < concurrency * found.sequence(8192 + MAX_DRAFT_TOKENS) <= 1


def test_four_saved_states_fit_beside_the_sequences():
    found = costs([PLAIN, WINDOWED, RECURRENT], "a:0-2", concurrency=2)
    assert 2 * found.sequence(8192 + MAX_DRAFT_TOKENS) + 4 * found.state == pytest.approx(1)


def test_each_cost_is_that_of_the_node_where_it_is_largest():
    both = costs([PLAIN, RECURRENT], "a:0,b:1")
    plain, recurrent = costs([PLAIN], "a:0"), costs([RECURRENT], "a:0")
    assert (both.block, both.state, plain.state) == (plain.block, recurrent.state, 0)
    assert both.sequence(10) == recurrent.sequence(10)
    assert both.sequence(8000) == plain.sequence(8000)


def test_blocks_are_limited_in_number_even_where_they_are_empty():
    assert costs([RECURRENT], "a:0").block == 1 / MAX_BLOCKS


@pytest.mark.parametrize(("bits", "part"), [(8, 8.5 / 16), (4, 4.5 / 16)])
def test_fewer_bits_shrink_only_what_can_be_quantised(bits, part):
    assert footprint(PLAIN, kv_bits=bits).kv_bytes == part * footprint(PLAIN).kv_bytes
    for layer in (RECURRENT, PLAIN.model_copy(update={"cache_group": None})):
        assert footprint(layer, kv_bits=bits) == footprint(layer)


def test_a_larger_chunk_or_batch_takes_more_memory():
    small, large = (footprint(WINDOWED, chunk_tokens=tokens) for tokens in (256, 1024))
    automatic = footprint(WINDOWED)
    assert small.kv_bytes < automatic.kv_bytes == large.kv_bytes
    assert small.working_bytes < automatic.working_bytes < large.working_bytes
    assert footprint(WINDOWED, batch_limit=65).working_bytes == automatic.working_bytes + 4 * 32000


def test_kv_bits_are_refused_for_a_model_that_cannot_quantise():
    def problems(spec):
        workload = Workload(tuning=Tuning(kv_bits=8))
        return find_problems(spec, Plan.parse("a:0-29"), [make_node("a")], workload)

    (problem,) = problems(make_spec())
    assert "cannot keep their KV cache in 8 bits. Leave the KV bits unset" in str(problem)
    assert not problems(make_spec(caching=CacheCapabilities(quantises=True)))


def test_a_node_with_only_recurrent_layers_does_not_make_states_dear_on_the_others():
    layers = (
        LayerSpec(weight_bytes=1, state_bytes=1000),
        LayerSpec(weight_bytes=1, cache_bytes_per_token=100),
    )
    costs = kv_costs(spec_of(*layers), Plan.parse("a:0,b:1").replicas[0], Workload())
    by_node = costs.tightest()
    assert costs.sequence(8000) + 4 * costs.state > 1
    assert (by_node.sequence(8000) + 4 * by_node.state).max() <= 1
