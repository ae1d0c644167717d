"""The trial of published configs, on one of our own that is as large as they are."""

import json

from tests.real_configs.release import format_of, write_release
from tests.real_configs.shrink import shrunk
from tests.real_configs.trial import trial

CONFIG = {
    "model_type": "qwen3_moe",
    "hidden_size": 5120,
    "num_hidden_layers": 70,
    "num_attention_heads": 80,
    "num_key_value_heads": 8,
    "head_dim": 64,
    "intermediate_size": 10240,
    "moe_intermediate_size": 1280,
    "num_experts": 192,
    "num_experts_per_tok": 6,
    "vocab_size": 150000,
    "max_position_embeddings": 65536,
    "rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 3e6},
    "quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]},
}


def release(folder, name, config):
    return write_release(folder / name, shrunk(config), format_of(name, config))


async def test_a_shrunken_fp8_release_answers_on_two_nodes_as_it_does_whole(client, tmp_path):
    folder = release(tmp_path, "large", CONFIG)
    written = json.loads((folder / "config.json").read_text())
    for kept in ("head_dim", "rope_parameters", "quantization_config"):
        assert written[kept] == CONFIG[kept]
    assert b"F8_E4M3" in (folder / "model.safetensors").read_bytes()
    assert await trial(folder, client) == ("ran", "cut at layer 4")


async def test_a_refusal_carries_the_cause_that_models_check_gives(tmp_path):
    status, cause = await trial(release(tmp_path, "new", CONFIG | {"model_type": "qwen9"}), None)
    assert status == "refused"
    assert "'qwen9'" in cause
