"""Thunderloom gives the logits of transformers, or refuses the model and names the cause."""

import pytest

from tests.conformance.cases import CASES, REFUSED
from tests.conformance.compare import TOLERANCE, difference, our_logits, write_checkpoint
from tests.conformance.references import STORE, load_references
from tests.support.architectures.weights import describe_folder
from tests.support.sweeps import sampled
from thunderloom.domain.problem import ThunderloomError
from thunderloom.engine.loading import model as loading
from thunderloom.engine.loading import weights
from thunderloom.engine.patches import arithmetic

REFERENCES = load_references()
USUAL = ["deepseek_v3", "gemma3", "gpt_oss", "llama", "qwen2", "qwen3_moe/yarn", "qwen3_5_moe"]
USUAL += ["minicpm3", "phi3/long_factors"]

# What mlx-lm gets wrong, by the patch that mends it. The first of each runs in `make test`.
MENDED = {
    "apply_falcon_multipliers": ["falcon_h1"],
    "apply_gelu": ["gemma", "gpt2/exact_gelu", "gpt_bigcode", "gpt_neox", "starcoder2"],
    "apply_pairing": ["glm", "deepseek_v3/halves"],
    "apply_rotary": ["phi3/longrope", "gpt_oss", "llama/yarn", "mixtral/scaled", "qwen3_moe/yarn"],
    "apply_windows": ["mistral", "gemma2", "mixtral", "phi3", "qwen2/window", "qwen3/window"],
    "keep_router_weights": ["jamba"],
    "normalise_by_group": ["mamba2", "falcon_h1/grouped_norm"],
    "restore_router_bias": ["ernie4_5_moe"],
}
SAVED_OTHERWISE = ["gpt2", "gpt_oss", "kimi_k25", "kimi_linear", "muse_glimmer", "olmo_hybrid"]
SAVED_OTHERWISE += ["qwen3_vl_moe"]


def error_of(name, folder):
    reference = REFERENCES[name]
    return difference(
        our_logits(write_checkpoint(folder, reference), reference["length"]), reference
    )


def test_the_stored_sample_has_every_case_and_stays_small():
    assert REFERENCES.keys() == CASES.keys()
    assert STORE.stat().st_size < 1_000_000
    assert len({CASES[name].model_type for name in CASES.keys() - REFUSED.keys()}) >= 40


@pytest.mark.parametrize(
    "name",
    sampled(
        [name for name in CASES if name not in REFUSED],
        USUAL + [names[0] for names in MENDED.values()],
    ),
)
def test_logits_are_those_of_transformers(name, tmp_path):
    describe_folder(write_checkpoint(tmp_path, REFERENCES[name]))
    error = error_of(name, tmp_path)
    print(f"{name}: {error:.1e}")
    assert error < TOLERANCE


@pytest.mark.parametrize("name", REFUSED)
def test_a_model_that_would_differ_is_refused_before_it_is_planned(name, tmp_path):
    with pytest.raises(ThunderloomError, match=REFUSED[name]):
        describe_folder(write_checkpoint(tmp_path, REFERENCES[name]))


@pytest.mark.parametrize(
    ("patch", "name"),
    sampled(
        [(patch, name) for patch, names in MENDED.items() for name in names],
        [(patch, names[0]) for patch, names in MENDED.items()],
    ),
)
def test_mlx_lm_still_differs_without_the_patch(patch, name, tmp_path, monkeypatch):
    others = [other for other in arithmetic.PATCHES if other.__name__ != patch]
    if len(others) == len(arithmetic.PATCHES):
        monkeypatch.setattr(loading, patch, lambda *_: None)
    monkeypatch.setattr(arithmetic, "PATCHES", others)
    assert error_of(name, tmp_path) > TOLERANCE


def test_mlx_lm_still_leaves_a_tied_minicpm_head_unscaled(tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "_SCALE_ONLY_UNTIED", ())
    assert error_of("minicpm3", tmp_path) > TOLERANCE


@pytest.mark.parametrize("name", SAVED_OTHERWISE)
def test_mlx_lm_still_cannot_read_what_transformers_saves(name, tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "in_library_form", lambda saved, _: saved)
    with pytest.raises(ThunderloomError):
        loading.open_model(write_checkpoint(tmp_path, REFERENCES[name]), name)
