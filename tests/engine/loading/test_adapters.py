"""Adapters give the logits of the libraries that trained them, or are refused by name."""

import json
import lzma

import mlx.core as mx
import numpy as np
import pytest

from tests.conformance import compare
from tests.conformance.peft_cases import PEFT_CASES, PEFT_STORE, write_adapter
from tests.conformance.references import load_references
from tests.support.adapters import save_mlx_adapter
from tests.support.architectures import save_model, tiny_config
from tests.support.architectures.weights import describe_folder
from tests.support.ranks import on_ranks
from tests.support.sweeps import sampled
from tests.support.tensor_cases import compare_with_whole
from thunderloom.domain.problem import ThunderloomError
from thunderloom.engine.loading.adapter_view import model_view
from thunderloom.engine.loading.model import open_model
from thunderloom.models.planner_inputs.config_only.describe import describe_for_planning
from thunderloom.protocol.worker import ModelFolders

RECORDED = json.loads(lzma.decompress(PEFT_STORE.read_bytes()))
USUAL = ["patterns", "dora", "tied embedding", "tied head", "saved modules", "experts"]
TOKENS = mx.array([[3, 14, 15, 9, 26]])
VOCABULARY = ["model.embed_tokens", "lm_head"]
TENSOR_CASES = {  # those of a batch share a ring, which is slow to start
    "usual": [("llama", 4, "dora", None, [1, 3]), ("llama", None, "lora", VOCABULARY, [1, 3])],
    "other families": [
        ("qwen3_moe", 4, "lora", None, [1, 1]),
        ("qwen3_5", None, "lora", None, [1, 1]),
        ("minimax", 4, "lora", None, [1, 1]),
        ("step3p5", None, "lora", None, [1, 1]),
    ],
}


@pytest.fixture(scope="module")
def bases():
    return load_references()


@pytest.fixture
def with_peft(bases, tmp_path):
    def write(name, shapes=None, **settings):
        recorded = RECORDED[name]
        folder = compare.write_checkpoint(tmp_path / "tuned", bases[PEFT_CASES[name][0]])
        (folder / "tokenizer.json").write_text("{}")
        changed = {"config": recorded["config"] | settings}
        return write_adapter(folder, changed | {"shapes": recorded["shapes"] | (shapes or {})})

    return write


def logits(model, adapter=None):
    folders = ModelFolders(model=str(model), adapter=adapter and str(adapter))
    with model_view(folders) as view:
        return np.array(open_model(view, "tiny")(TOKENS))


@pytest.mark.parametrize("name", sampled(PEFT_CASES, USUAL))
def test_a_pipeline_gives_the_logits_of_peft(bases, with_peft, name):
    folder, base = with_peft(name), bases[PEFT_CASES[name][0]]
    describe_folder(folder)
    ours = compare.our_logits(folder, base["length"], cuts=[2])
    assert compare.difference(ours, RECORDED[name]) < compare.TOLERANCE
    assert compare.difference(ours, base) > 100 * compare.TOLERANCE


@pytest.mark.parametrize(
    ("family", "bits", "kind", "keys"),
    [
        ("llama", None, "lora", None),
        ("llama", 4, "dora", None),
        ("llama", 4, "lora", VOCABULARY),
        ("qwen3_moe", 4, "lora", None),
    ],
)
def test_an_adapter_in_its_own_folder_gives_the_logits_of_mlx_lm(
    tmp_path, family, bits, kind, keys
):
    base = save_model(tmp_path / "base", tiny_config(family), bits=bits)
    expected = logits(save_mlx_adapter(base, tmp_path / "adapter", kind, keys))
    np.testing.assert_allclose(logits(base, tmp_path / "adapter"), expected, atol=2e-4)
    assert np.abs(logits(base) - expected).max() > 0.01


@pytest.mark.parametrize("batch", sampled(TENSOR_CASES, ["usual"]))
def test_a_tensor_stage_gives_the_logits_of_the_whole_adapted_model(tmp_path, batch):
    cases = TENSOR_CASES[batch]
    jobs = []
    for number, (family, bits, kind, keys, shares) in enumerate(cases):
        folder = save_model(tmp_path / str(number), tiny_config(family), bits=bits)
        save_mlx_adapter(folder, folder, kind, keys)
        jobs.append([str(folder), shares, "ring"])
    for case, ranks in zip(cases, on_ranks(2, compare_with_whole, jobs), strict=True):
        assert max(rank["error"] for rank in ranks) < 2e-4, case


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"peft_type": "IA3"}, "peft_type = 'IA3'"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights = 'pissa'"),
        ({"alora_invocation_tokens": [1]}, "alora_invocation_tokens"),
        ({"lora_alpha": "16"}, "lora_alpha = '16'"),
        ({"use_dora": True}, "lacks the tensor .*lora_magnitude_vector"),
        ({"shapes": {"base_model.model.lm_head.lora_E": [4]}}, "unknown tensor .*lora_E"),
        (
            {"shapes": {"base_model.model.model.layers.0.mlp.up_proj.lora_A.weight": [4, 7]}},
            "layers.0.mlp.up_proj, which do not fit",
        ),
        (
            {"shapes": {f"model.layers.9.mlp.up_proj.lora_{x}.weight": [4, 4] for x in "AB"}},
            "layers.9.mlp.up_proj, which its base does not have",
        ),
    ],
)
def test_what_cannot_be_applied_is_refused_before_it_loads(with_peft, changes, cause):
    with pytest.raises(ThunderloomError, match=cause):
        describe_folder(with_peft("all linear", **changes))


def test_a_plan_counts_an_adapter_with_the_base_beside_it(tmp_path):
    base = save_model(tmp_path / "base", tiny_config("llama"))
    (base / "tokenizer.json").write_text("{}")
    save_mlx_adapter(base, tmp_path / "adapter", model="base")
    factors = mx.load(str(tmp_path / "adapter" / "adapters.safetensors"))
    for bits in (None, "16"):
        plain, adapted = (
            describe_for_planning(str(tmp_path / n), bits) for n in ("base", "adapter")
        )
        assert adapted.weight_bytes - plain.weight_bytes == sum(x.nbytes for x in factors.values())


@pytest.mark.parametrize("lost", ["adapter_config.json", "adapter_model.safetensors"])
def test_half_an_adapter_is_not_ignored(with_peft, lost):
    folder = with_peft("all linear")
    (folder / lost).unlink()
    with pytest.raises(ThunderloomError, match=f"but no .*{lost}"):
        describe_folder(folder)
