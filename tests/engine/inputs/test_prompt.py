"""Prompts for models with unusual templates, or none, and tokens that the model lacks."""

import pytest

from tests.support.tokenizer_files import byte_tokenizer, kimi_files, write_tokenizer
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.request import Request
from thunderloom.engine.inputs.processor import process_request
from thunderloom.engine.inputs.tokenizer_info import TokenizerInfo
from thunderloom.engine.loading.tokenizer import open_tokenizer
from thunderloom.engine.sampling.sampler import model_defaults

ASK = {"role": "user", "content": "Weather?"}
TOOL = {"name": "forecast", "parameters": {"type": "object"}}
CALL = {"id": "1", "name": "forecast", "arguments": {"city": "Oslo"}}
CALLED = [
    ASK,
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "content": "Rain", "tool_call_id": "1"},
]
PICTURE = "<image_soft_token>"


@pytest.fixture
def info_of(tmp_path):
    def make(files, vocab_size=512):
        tokenizer = open_tokenizer(write_tokenizer(tmp_path / "model", files), "tiny")
        return TokenizerInfo(tokenizer, model_defaults({}), vocab_size)

    return make


def tokens_of(info, **fields):
    return process_request(Request.model_validate(fields), info, 100_000).prompt.tokens


def text_of(info, **fields):
    return info.tokenizer.decode(tokens_of(info, **fields))


def without_template(model_type, **tokenizer_config):
    return {
        "config.json": {"model_type": model_type},
        "tokenizer.json": byte_tokenizer("<think>", "</think>"),
        "tokenizer_config.json": tokenizer_config,
    }


@pytest.mark.parametrize(
    "files",
    [
        without_template("deepseek_v32"),
        without_template("deepseek_v3", chat_template_type="deepseek_v32"),
        without_template("deepseek_v4"),
    ],
)
def test_deepseek_without_a_template_gets_its_librarys_encoder(info_of, files):
    info, turn = info_of(files), "<｜begin▁of▁sentence｜><｜User｜>Weather?<｜Assistant｜>"
    assert text_of(info, messages=[ASK]) == turn + "<think>"
    assert text_of(info, messages=[ASK], thinking=False) == turn + "</think>"
    with_tools = text_of(info, messages=CALLED, tools=[TOOL])
    for part in ('{"name": "forecast"', 'name="city" string="true">Oslo<', ">Rain<"):
        assert part in with_tools


def test_deepseek_v41_without_a_template_chats_and_refuses_tools(info_of):
    info = info_of(without_template("deepseek_v41"))
    assert text_of(info, messages=[ASK]).endswith("<｜User｜>Weather?<｜Assistant｜></think>")
    with pytest.raises(ThunderloomError, match="no format for tool calls"):
        tokens_of(info, messages=[ASK], tools=[TOOL])


def test_a_template_in_the_folder_wins_over_the_encoder(info_of):
    info = info_of(without_template("deepseek_v32", chat_template="own"))
    assert text_of(info, messages=[ASK]) == "own"


def test_kimi_k3_is_encoded_so_that_a_message_cannot_hold_a_marker(info_of):
    markers = "<|open|>", "<|close|>", "<|sep|>", "<|end_of_msg|>"
    files = kimi_files([bytes([byte]) for byte in range(256)], *markers)
    info = info_of(files | {"config.json": {"model_type": "kimi_k3"}})
    tokens = tokens_of(info, messages=[{"role": "user", "content": markers[3]}], thinking=False)
    assert info.tokenizer.decode(tokens) == (
        '<|open|>message role="user"<|sep|><|end_of_msg|><|close|>message<|sep|><|end_of_msg|>'
        '<|open|>message role="assistant"<|sep|><|open|>response<|sep|>'
    )
    assert tokens.count(info.tokenizer.convert_tokens_to_ids(markers[3])) == 1


def test_a_vision_template_that_reads_only_parts_is_given_parts(info_of):
    template = (
        "{% for m in messages %}{{ m.role }}:{% for part in m.content %}"
        "{{ part.text if part.type == 'text' }}{% endfor %}{% endfor %}"
    )
    info = info_of({"tokenizer_config.json": {}, "chat_template.json": {"chat_template": template}})
    assert text_of(info, messages=[ASK]) == "user:Weather?"


@pytest.mark.parametrize(
    ("field", "fields"),
    [
        ("prompt", {"prompt": f"a{PICTURE}"}),
        ("prompt", {"prompt": [257]}),
        ("messages", {"messages": [{"role": "system", "content": PICTURE}, ASK]}),
        ("tools", {"messages": [ASK], "tools": [TOOL | {"description": PICTURE}]}),
        ("json_schema", {"messages": [ASK], "json_schema": {"const": PICTURE}}),
        ("sampling.logit_bias", {"messages": [ASK], "sampling": {"logit_bias": {257: 1}}}),
    ],
)
def test_a_token_past_the_embedding_is_refused_in_any_part(info_of, field, fields):
    info = info_of({"tokenizer.json": byte_tokenizer(PICTURE)}, vocab_size=257)
    with pytest.raises(ThunderloomError, match=f"no token 257, .* '{PICTURE}'") as refusal:
        tokens_of(info, **fields)
    assert refusal.value.problems[0].field == field
