"""Absorbed steps against mlx-lm's expanded ones."""

import mlx.core as mx
import pytest
from mlx_lm.models.cache import make_prompt_cache

from tests.support.architectures import tiny_config, tiny_model
from tests.support.sweeps import sampled
from thunderloom.engine.intercept import intercept
from thunderloom.engine.patches.latent_attention import ATTENTION_CLASSES, absorbing_is_cheaper
from thunderloom.engine.patches.layers import patch_layers

NAMES = [name.split(".")[2] for name in ATTENTION_CLASSES]
TOKENS = (mx.arange(2 * 43) * 7 % 61).reshape(2, -1)


def after_prompt(model):
    """The logits of three more tokens, and the length of the last input to `unembed_out`."""
    cache, lengths = make_prompt_cache(model), []
    mx.eval(model(TOKENS[:, :40], cache=cache))

    def watched(call, x):
        lengths.append(x.shape[2])
        return call(x)

    for module in model.modules():
        if "unembed_out" in module:
            intercept(module.unembed_out, watched)
    return model(TOKENS[:, 40:], cache=cache), lengths[-1]


@pytest.mark.parametrize("name", sampled(NAMES, ["deepseek_v3", "deepseek_v32", "mistral4"]))
def test_a_short_step_is_absorbed_only_with_the_patch_and_gives_the_same_logits(name):
    patched = tiny_model(tiny_config(name))
    patch_layers(patched)
    expected, expanded = after_prompt(tiny_model(tiny_config(name)))
    found, absorbed = after_prompt(patched)
    assert (expanded, absorbed) == (43, 3)
    assert mx.allclose(found, expected, atol=1e-4)


def test_deepseek_v3_absorbs_up_to_about_170_tokens_and_never_a_first_chunk():
    assert absorbing_is_cheaper(160, 8192, 512, 256)
    assert not absorbing_is_cheaper(180, 8192, 512, 256)
    assert not absorbing_is_cheaper(16, 16, 512, 256)
