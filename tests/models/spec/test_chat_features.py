"""Tools and reasoning, as a chat template shows them."""

import os
from pathlib import Path

import pytest

from tests.support.tokenizer_files import TURNS, write_tokenizer
from thunderloom.domain.request import Message, Request, Tool
from thunderloom.engine.formats.encoders import ENCODERS
from thunderloom.engine.inputs.prompt import build_prompt
from thunderloom.engine.inputs.tokenizer_info import TokenizerInfo
from thunderloom.engine.loading.tokenizer import open_tokenizer
from thunderloom.engine.sampling.sampler import model_defaults
from thunderloom.models.local.tokenizer_settings import read_tokenizer_settings
from thunderloom.models.spec.chat_features import ENCODER_FEATURES, chat_features
from thunderloom.models.spec.tokenizer_files import TokenizerSettings

_REAL_FILES = os.environ.get("THUNDERLOOM_REAL_FILES")
_PUBLISHED = Path(_REAL_FILES).glob("templates/*.jinja") if _REAL_FILES else ()
TEMPLATES = {"plain": TURNS, "with_tools": "{{ tools | tojson }}" + TURNS} | {
    path.stem: path.read_text() for path in sorted(_PUBLISHED)
}


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_template_has_tools_if_the_engines_prompt_names_them(tmp_path, name):
    settings = {"bos_token": "<end>", "eos_token": "<end>", "chat_template": TEMPLATES[name]}
    folder = write_tokenizer(tmp_path, {"tokenizer_config.json": settings})
    tokenizer = open_tokenizer(folder, "tiny")
    tool = Tool(
        name="tide_table", description="Tides.", parameters={"type": "object", "properties": {}}
    )
    request = Request(messages=[Message(role="user", content="Hello")], tools=[tool])
    prompt = build_prompt(request, TokenizerInfo(tokenizer, model_defaults({}), len(tokenizer)))
    text = tokenizer.decode(prompt.tokens)
    assert "Hello" in text
    assert chat_features(read_tokenizer_settings(folder)).tools == (tool.name in text)


@pytest.mark.parametrize(
    ("template", "features"),
    [
        ("{% for tool in tools %}{{ tool }}{% endfor %}", (True, False)),
        ("Use no tools. {# tools, <think> #}{{ message.tools }}{{ m['think'] }}", (False, False)),
        ("{% if enable_thinking %}Reason.{% endif %}", (False, True)),
        ("{{ content.split('</think>')[-1] }}", (False, True)),
        ("[THINK]", (False, True)),
        ("{{ '<|channel|>analysis' }}", (False, True)),
        ("{{ tools ] }}", (False, False)),
        ({"default": "<seed:think>", "tool_use": "{{ tools }}"}, (True, True)),
    ],
)
def test_a_template_shows_tools_and_reasoning(template, features):
    settings = TokenizerSettings({}, {"tokenizer_config.json": {"chat_template": template}})
    assert chat_features(settings) == features


def test_each_encoder_that_stands_in_for_a_template_has_its_features():
    assert ENCODER_FEATURES.keys() == ENCODERS.keys()
    assert chat_features(TokenizerSettings({"model_type": "deepseek_v4"}, {})) == (True, True)
