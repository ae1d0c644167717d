"""The plan and the context of a model that is loaded on demand, and what makes room for it."""

import pytest

from tests.embeddings.checkpoints import write_tiny
from tests.support.specs import make_node, make_spec
from thunderloom.domain.deployment import DeployRequest
from thunderloom.domain.model import ModelSource
from thunderloom.domain.plan import Plan
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.domain.units import GB
from thunderloom.models.spec.checkpoint import read_checkpoint
from thunderloom.models.spec.embedding import describe_embedding
from thunderloom.planner.decision import decide
from thunderloom.planner.on_demand import Unload, place_embedding, place_model

SPEC = make_spec(layers=8, max_context=1 << 17)  # 9 GB, and 2 GB for 65,536 tokens


def mac(usable_gb, **reserved_gb):
    reserved = {key: int(size * GB) for key, size in reserved_gb.items()}
    return Status(nodes=[make_node("a", usable_gb, reserved_bytes=reserved, this_mac=True)])


def remembered(context_tokens):
    return DeployRequest(model="m", plan=Plan.parse("a:0-7"), context_tokens=context_tokens)


def test_the_context_is_the_longest_that_fits_up_to_65536():
    assert place_model(SPEC, None, None, mac(64), []).context_tokens == 65536
    assert place_model(SPEC, None, 100_000, mac(64), []).context_tokens == 100_000
    short = make_spec(layers=8, max_context=4096)
    assert place_model(short, None, None, mac(64), []).context_tokens == 4096
    tight = place_model(SPEC, None, None, status := mac(64, other=52), ["other"])
    assert 8192 <= tight.context_tokens < 65536
    decide(tight, SPEC, status)


def test_the_remembered_plan_is_used_unless_it_is_too_short_or_cannot_fit():
    assert place_model(SPEC, remembered(2048), None, mac(64), []) == remembered(2048)
    assert place_model(SPEC, remembered(2048), 4096, mac(64), []).context_tokens == 65536
    assert place_model(SPEC, remembered(1 << 17), None, mac(64, x=52), ["x"]) == Unload(("x",))
    assert place_model(SPEC, remembered(1 << 17), None, mac(12), []).context_tokens < 65536


def test_only_as_many_are_unloaded_as_must_be_in_the_given_order():
    status = mac(32, tiny=0.5, old=12, new=12, own=7)
    assert place_model(SPEC, None, None, status, ["tiny", "old", "new"]) == Unload(("old",))
    assert place_model(SPEC, None, None, status, ["new", "old"]) == Unload(("new",))
    with pytest.raises(ThunderloomError) as refusal:
        place_model(SPEC, None, None, status, ["tiny"])
    assert refusal.value.code == "memory"


def test_an_embedding_model_goes_to_the_desktop_with_the_most_room(tmp_path):
    spec = describe_embedding(ModelSource(ref="m"), read_checkpoint(write_tiny(tmp_path, "bert")))
    full = make_node("full", 64, reserved_bytes={"chat": 64 * GB})
    laptop, small = make_node("laptop", 32, laptop=True), make_node("small", 8)
    assert place_embedding(spec, Status(nodes=[full, laptop, small]), ["chat"]) == "small"
    assert place_embedding(spec, Status(nodes=[full, laptop]), ["chat"]) == "laptop"
    assert place_embedding(spec, Status(nodes=[full]), ["chat"]) == Unload(("chat",))
    with pytest.raises(ThunderloomError, match="Stop another model"):
        place_embedding(spec, Status(nodes=[full]), [])
