import pytest
from mlx_lm.utils import MODEL_REMAPPING, _get_classes

from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.spec.architectures import architecture_of, splitting_of


@pytest.mark.parametrize(
    "config",
    [
        *({"model_type": alias} for alias in MODEL_REMAPPING),
        {"model_type": "qwen3", "architectures": ["Qwen3ForCausalLM"]},
        {"model_type": "bailing_hybrid", "architectures": None},
        {"model_type": "bailing_hybrid", "architectures": ["BailingMoeV3ForCausalLM"]},
        {"model_type": "bailing_hybrid", "architectures": "BailingMoeV3ForCausalLM"},
    ],
)
def test_a_config_names_the_module_that_mlx_lm_would_load(config):
    _, args_class = _get_classes(config)
    assert f"mlx_lm.models.{architecture_of(config, 'Some')}" == args_class.__module__


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"model_type": "bert"}, "Some is a 'bert' model, which mlx-lm .* cannot run"),
        ({"model_type": "cache"}, "cannot run"),
        ({}, "no model_type"),
        ({"model_type": ["llama"]}, "no model_type"),
        ({"model_type": "llama", "model_file": "model.py"}, "its own code"),
        ({"model_type": "olmo"}, "ai2-olmo"),
    ],
)
def test_what_cannot_run_is_refused_with_the_cause_and_a_fix(config, cause):
    with pytest.raises(ThunderloomError, match=f"{cause}.* Choose"):
        architecture_of(config, "Some")


def test_what_was_never_compared_is_never_split():
    splitting = splitting_of("not_in_the_table", {}, 4)
    assert splitting.forbidden_cuts == {1, 2, 3}
    assert "has not been checked" in splitting.cut_reason
