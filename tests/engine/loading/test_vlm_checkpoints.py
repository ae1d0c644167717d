"""Checkpoints of the architectures that come from mlx-vlm."""

import mlx.core as mx
import pytest
from mlx.utils import tree_flatten

from tests.support.architectures import VLM_NAMES, save_model, tiny_config, tiny_model
from tests.support.architectures.pipeline import agree, whole_logits
from tests.support.architectures.weights import describe_folder
from tests.support.split_checkpoints import opened
from tests.support.sweeps import sampled
from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.spec import architectures

PROMPT = [mx.array([[3, 9, 4, 50, 7, 8, 1, 22]])]


@pytest.mark.parametrize(
    ("name", "bits"),
    sampled(
        ((name, bits) for name in VLM_NAMES for bits in (None, 4)),
        usual=[("deepseek_v4", 4), ("qwen4_exp", 4), ("glm5_next", 4)],
    ),
)
def test_a_conversion_loads_as_it_was_saved_and_is_counted_exactly(name, bits, tmp_path):
    config = tiny_config(name)
    model = opened(save_model(tmp_path, config, bits=bits))
    assert agree(whole_logits(model, PROMPT), whole_logits(tiny_model(config, bits=bits), PROMPT))
    held = sum(array.nbytes for _, array in tree_flatten(model.parameters()))
    assert describe_folder(tmp_path).weight_bytes == held


@pytest.mark.parametrize("name", VLM_NAMES)
def test_without_mlx_vlm_the_refusal_says_how_to_install_it(name, monkeypatch):
    config = tiny_config(name)
    assert architectures.architecture_of(config, "Some") == name
    monkeypatch.setattr(architectures, "find_spec", lambda _: None)
    with pytest.raises(ThunderloomError, match=r'needs mlx-vlm.*`pip install "\.\[vlm\]"`'):
        architectures.architecture_of(config, "Some")
