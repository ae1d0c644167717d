"""`models check` on folders. The Models screen's tests cover other Macs and the Hub."""

import json
import os
import subprocess
import sys

import mlx.core as mx
import pytest
from typer.testing import CliRunner

from tests.support.architectures.configs import tiny_config
from tests.support.architectures.weights import save_model
from tests.support.checkpoints import TINY_LLAMA
from thunderloom.cli.main import app
from thunderloom.domain.problem import ThunderloomError
from thunderloom.engine.loading.model import open_model
from thunderloom.models.check import check_folder
from thunderloom.models.planner_inputs.config_only import describe_for_planning
from thunderloom.models.spec import architectures

CONFIG = TINY_LLAMA | {"vocab_size": 64, "num_hidden_layers": 2}


@pytest.fixture
def folder(tmp_path):
    folder = save_model(tmp_path / "tiny", CONFIG)
    (folder / "tokenizer.json").write_text("{}")
    return folder


def configure(folder, **settings):
    (folder / "config.json").write_text(json.dumps(CONFIG | settings))


def add_tensors(folder, *names):
    tensors = {name: mx.zeros(2) for name in names}
    mx.save_safetensors(str(folder / "model-more.safetensors"), tensors)


def run_check(folder, *options):
    done = CliRunner().invoke(app, ["models", "check", str(folder), *options])
    return done.exit_code, done.stdout


def test_a_model_that_loads_is_reported_with_its_features(folder):
    (folder / "chat_template.json").write_text('{"chat_template": "<tool_call>{{ tools }}"}')
    add_tensors(folder, "model.visual.blocks.0.norm1.weight")
    code, text = run_check(folder, "--json")
    assert (code, json.loads(text)) == (0, {
        "model": str(folder), "loads": True, "problems": [],
        "tools": True, "reasoning": False, "vision": True, "drafter": False, "embedding": False,
    })  # fmt: skip
    assert "It has a vision tower." in run_check(folder)[1]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda folder: configure(folder, model_type="unheard_of"), "unheard_of"),
        (lambda folder: configure(folder, vocab_size=80), "64 rows in .* 80 by the vocab_size"),
        (lambda folder: configure(folder, intermediate_size=8), "8 by the intermediate_size"),
        (lambda folder: configure(folder, num_key_value_heads=1), "by the KV heads"),
        (
            lambda folder: configure(folder, **tiny_config("qwen3_moe", num_experts_per_tok=9)),
            "num_experts_per_tok is 9, and should be at most its 4 experts",
        ),
        (lambda folder: configure(folder, hidden_size="64"), "hidden_size is in quotes"),
        (lambda folder: configure(folder, num_hidden_layers=3), "layer 2"),
        (lambda folder: configure(folder, model_file="model.py"), "its own code"),
        (lambda folder: os.truncate(folder / "model.safetensors", 9000), "cut off"),
        (lambda folder: (folder / "tokenizer.json").rename(folder / "qwen.tiktoken"), "own code"),
    ],
)
def test_check_and_plan_report_the_same_problems(folder, spoil, cause):
    spoil(folder)
    with pytest.raises(ThunderloomError, match=cause) as refusal:
        describe_for_planning(str(folder))
    assert check_folder(folder).problems == refusal.value.problems
    code, text = run_check(folder)
    assert code == 2
    assert str(refusal.value) in text


def test_weights_without_a_tokenizer_do_not_load(folder):
    (folder / "tokenizer.json").unlink()
    (problem,) = check_folder(folder).problems
    assert "tokenizer.json" in problem.cause


def test_a_folder_without_weights_is_judged_by_its_config_and_index(folder):
    (folder / "model.safetensors").unlink()
    index = {"weight_map": {"mtp.fc.weight": "model.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    configure(folder, quantization_config={"quant_method": "bitsandbytes"})
    check = check_folder(folder)
    assert (check.loads, check.drafter) == (False, True)
    assert "bitsandbytes" in check.problems[0].cause
    assert "lacks the weight file" in check.problems[1].cause


def test_a_model_that_needs_mlx_vlm_gets_the_command_that_installs_it(folder, monkeypatch):
    monkeypatch.setattr(architectures, "find_spec", lambda _: None)
    configure(folder, model_type="deepseek_v4")
    (problem,) = check_folder(folder).problems
    assert 'pip install ".[vlm]"' in problem.fix


@pytest.mark.parametrize(
    ("tensor", "vision", "drafter"),
    [
        ("vision_tower.encoder.layers.0.mlp.fc1.weight", True, False),
        ("model.vision_model.patch_embedding.weight", True, False),
        ("mtp.layers.0.input_layernorm.weight", False, False),  # no Llama's head can be run
        ("model.layers.2.eh_proj.weight", False, False),
        ("audio_tower.conv1.weight", False, False),
    ],
)
def test_the_tensors_and_not_the_config_show_a_tower_or_a_head(folder, tensor, vision, drafter):
    configure(folder, vision_config={"depth": 1}, num_nextn_predict_layers=1)
    add_tensors(folder, tensor)
    check = check_folder(folder)
    assert (check.loads, check.vision, check.drafter) == (True, vision, drafter)


def test_an_adapter_is_checked_on_its_base(folder):
    (folder / "chat_template.jinja").write_text("<think>")
    (adapter := folder.with_name("adapter")).mkdir()
    lora = {"rank": 2, "scale": 1.0, "dropout": 0.0}
    settings = {"model": "tiny", "num_layers": 1, "lora_parameters": lora}
    (adapter / "adapter_config.json").write_text(json.dumps(settings))
    module = "model.layers.1.self_attn.q_proj"
    factors = {f"{module}.lora_a": mx.zeros((64, 2)), f"{module}.lora_b": mx.zeros((2, 64))}
    mx.save_safetensors(str(adapter / "adapters.safetensors"), factors)
    check = check_folder(adapter)
    assert (check.problems, check.reasoning) == ((), True)
    (folder / "model.safetensors").unlink()
    assert "The adapter adapter runs on" in check_folder(adapter).problems[0].cause


def test_the_text_model_that_transformers_saves_of_qwen3_5_loads(tmp_path):
    config = tiny_config("qwen3_5_moe")
    folder = save_model(tmp_path / "tiny", config)
    tokens = mx.array([[1, 2, 3]])
    expected = open_model(folder, "tiny")(tokens)
    text = config.get("text_config", config) | {"model_type": "qwen3_5_moe_text"}
    (folder / "config.json").write_text(json.dumps(text))
    (folder / "tokenizer.json").write_text("{}")
    assert check_folder(folder).problems == ()
    assert mx.array_equal(open_model(folder, "tiny")(tokens), expected)


@pytest.mark.skipif(sys.platform != "linux", reason="counts the bytes read in /proc")
def test_the_command_reads_no_weight_data_and_imports_no_mlx(folder):
    size_bytes = 1 << 30
    tensor = {"dtype": "U8", "shape": [size_bytes], "data_offsets": [0, size_bytes]}
    header = json.dumps({"visual.huge": tensor}).encode()
    with (folder / "model-more.safetensors").open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.truncate(file.tell() + size_bytes)
    program = f"""
import sys
from thunderloom.cli.models.check import show_check
read_bytes = lambda: int(open("/proc/self/io").read().split()[1])
show_check({str(folder)!r}, True)
before = read_bytes()
assert show_check({str(folder)!r}, True)
assert read_bytes() - before < 100_000, read_bytes() - before
assert not {{"mlx", "mlx_lm", "transformers"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)
