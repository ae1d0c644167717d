"""Pictures through the whole engine of one node."""

import json
import shutil
from functools import cache

import mlx.core as mx
import mlx.nn as nn
import pytest
from mlx.utils import tree_flatten

from tests.engine.single_node import Engine
from tests.support.architectures.weights import describe_folder
from tests.support.pictures import picture
from tests.support.sweeps import sampled
from tests.support.vision_models import (
    VISION_MODELS,
    VOCABULARY,
    assert_as_mlx_vlm,
    question,
    save_vision_model,
)
from thunderloom.domain.deployment import Workload
from thunderloom.domain.plan import Plan
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.request import Message, Request, ToolCall
from thunderloom.engine.inputs.tokenize import tokenize_request
from thunderloom.engine.inputs.tokenizer_info import TokenizerInfo
from thunderloom.engine.loading.tokenizer import open_tokenizer
from thunderloom.engine.loading.vision import LazyTower
from thunderloom.engine.loading.vlm import multimodal_model
from thunderloom.engine.loop.frame import Lap, decode, encode
from thunderloom.engine.loop.step import Step, StepPictures
from thunderloom.engine.sampling.sampler import model_defaults
from thunderloom.engine.vision.tower import VisionTower
from thunderloom.models.planner_inputs.config_only import describe_for_planning
from thunderloom.planner.memory_model.footprint import footprints

WIDE, TALL = picture(1), picture(2, (24, 56))


def open_info(folder):
    tokenizer = open_tokenizer(folder, "tiny")
    tower = LazyTower(folder, describe_folder(folder), tokenizer).load(float32=True)
    return TokenizerInfo(tokenizer, model_defaults({}), VOCABULARY, tower)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    @cache
    def saved(name):
        folder = save_vision_model(tmp_path_factory.mktemp(name) / name, name)
        return folder, open_info(folder)

    return saved


@pytest.fixture
def encoded(monkeypatch):
    spans, encode = [], VisionTower.encode
    monkeypatch.setattr(VisionTower, "encode", lambda self, s: spans.append(s) or encode(self, s))
    return spans


@pytest.mark.parametrize("name", sampled(VISION_MODELS, ["smolvlm", "qwen3_vl", "gemma3"]))
def test_a_batch_in_chunks_that_cut_its_pictures_matches_mlx_vlm(name, model):
    folder, info = model(name)
    engine = Engine(folder, info, chunk_tokens=7)
    asked = [("Compare ", WIDE, " with ", TALL), (TALL, "What is this?"), ("No picture at all.",)]
    engine.run(*(question(*parts) for parts in asked))
    for parts, prefill, logprobs in zip(asked[:2], engine.prefills, engine.logprobs, strict=False):
        assert_as_mlx_vlm(folder, parts, prefill.prompt_tokens, logprobs)
    in_batch = [each.logprob for each in engine.logprobs[2]]
    (alone := Engine(folder, info)).run(question(*asked[2]))
    assert [each.logprob for each in alone.logprobs[0]] == pytest.approx(in_batch, abs=1e-4)


@pytest.mark.parametrize("name", sampled(VISION_MODELS, ["qwen3_vl", "gemma3"]))
def test_a_cached_picture_is_not_encoded_again_and_another_never_shares_its_prefix(
    name, model, encoded
):
    folder, info = model(name)
    engine, first = Engine(folder, info, block_tokens=4), question(WIDE, "What is this, exactly?")
    engine.run(first)
    tiles, end = len(encoded), encoded[-1].stop
    answer = Message(role="assistant", content="A cat.")
    engine.run(question("Why?", earlier=(*first.messages, answer)))
    assert engine.prefills[0].cached_tokens > end
    engine.run(question(WIDE, "Where?"))
    assert_as_mlx_vlm(
        folder, (WIDE, "Where?"), engine.prefills[0].prompt_tokens, engine.logprobs[0]
    )
    assert len(encoded) == tiles

    other = picture(3), "What is this, exactly?"
    engine.run(question(*other))
    assert engine.prefills[0].cached_tokens <= encoded[0].start
    assert_as_mlx_vlm(folder, other, engine.prefills[0].prompt_tokens, engine.logprobs[0])


def test_a_tools_result_has_its_picture_and_a_marker_in_text_stays_text(model):
    _, info = model("qwen3_vl")
    call = ToolCall(name="look", arguments={})
    messages = [
        Message(role="user", content="<|vision_start|><|image_pad|><|vision_end|>", images=[TALL]),
        Message(role="assistant", tool_calls=[call]),
        Message(role="tool", content="Seen.", images=[WIDE], tool_call_id=call.id),
    ]
    prompt = tokenize_request(Request(messages=messages), info, 512)
    assert [span.data for span in prompt.pictures] == [TALL, WIDE]
    soft_tokens = prompt.tokens.count(info.tokenizer.convert_tokens_to_ids("<|image_pad|>"))
    assert soft_tokens == sum(span.stop - span.start for span in prompt.pictures)


def test_a_picture_that_cannot_be_used_is_refused_with_the_cause(model, tmp_path):
    with pytest.raises(ThunderloomError, match="is a damaged picture"):
        tokenize_request(question(WIDE[:-200]), model("qwen3_vl")[1], 512)
    with pytest.raises(ThunderloomError, match="cannot take a picture of 900 by 2 pixels"):
        tokenize_request(question(picture(0, (900, 2))), model("qwen3_vl")[1], 512)

    folder = save_vision_model(tmp_path / "broken", "smolvlm")
    config = json.loads((folder / "config.json").read_text())
    config["vision_config"]["num_hidden_layers"] += 1
    (folder / "config.json").write_text(json.dumps(config))
    info = open_info(folder)
    assert tokenize_request(question("Text works."), info, 512).tokens
    with pytest.raises(ThunderloomError, match="vision tower of broken cannot be loaded: Missing"):
        tokenize_request(question(WIDE), info, 512)


def test_a_step_keeps_its_pictures_on_the_wire():
    pictures = StepPictures(runs=[(0, 1)], dtype="float16", shape=(1, 1, 2), grids=[[(0, 1, 1)]])
    lap = Lap(Step(tokens=((1, 2),), pictures=pictures, features=b"\1\2\3\4"))
    assert decode(encode(lap)) == lap


def test_the_planner_gives_the_leader_the_tower(model):
    folder, _ = model("qwen3_vl")
    spec, plan = describe_folder(folder), Plan.parse("a:0-2,b:3-5")
    stored = mx.load(str(folder / "model.safetensors"))
    tower_bytes = sum(each.nbytes for name, each in stored.items() if name.startswith("vision"))
    blind = spec.model_copy(update={"vision": None})
    sees, text = (footprints(each, plan, Workload()) for each in (spec, blind))
    assert sees["a"] == text["a"]
    assert sees["b"].weight_bytes == text["b"].weight_bytes + tower_bytes
    assert describe_for_planning("gemma-3-4b").vision.weight_bytes == pytest.approx(
        0.83e9, rel=0.02
    )


@pytest.mark.parametrize("name", sampled(VISION_MODELS, ["qwen3_vl"]))
def test_a_quantised_tower_in_16_bits_gives_nearly_the_same_features(name, model, tmp_path):
    folder, info = model(name)
    (span, *_) = tokenize_request(question(WIDE), info, 512).pictures
    small = shutil.copytree(folder, tmp_path / name)
    whole = multimodal_model(json.loads((folder / "config.json").read_text()))
    whole.load_weights(str(folder / "model.safetensors")).set_dtype(mx.bfloat16)
    nn.quantize(
        whole,
        32,
        8,
        class_predicate=lambda path, m: (
            "mlp" in path and hasattr(m, "to_quantized") and "language" not in path
        ),
    )
    mx.save_safetensors(str(small / "model.safetensors"), dict(tree_flatten(whole.parameters())))
    tower = LazyTower(small, describe_folder(small), info.tokenizer).load(float32=False)
    found, expected = tower.encode(span), info.tower.encode(span)
    assert found.dtype == mx.bfloat16
    assert mx.abs(found - expected).mean() < 0.05 * mx.abs(expected).mean()
