"""Tools and reasoning, as a chat template shows them."""

import pytest

from tests.support.chat_templates import TEMPLATES, WITH_TOOLS, info_for
from thunderloom.engine.formats.encoders import ENCODERS
from thunderloom.models.spec.chat_features import ENCODER_FAMILIES, chat_features
from thunderloom.models.spec.tokenizer_files import TokenizerSettings


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_template_has_tools_if_the_engine_has_a_format_for_them(name):
    settings = TokenizerSettings({}, {}, TEMPLATES[name])
    has_format = bool(info_for(name).chat_format.open_call)
    assert chat_features(settings).tools == has_format == (name in WITH_TOOLS)


@pytest.mark.parametrize(
    ("template", "features"),
    [
        ("{% for tool in tools %}{{ tool }}{% endfor %}", (False, False)),
        ("{{ tools }} in <tool_call> tags", (True, False)),
        ("Use no tools. {# tools, <think> #}{{ message.tools }}{{ m['think'] }}", (False, False)),
        ("{% if enable_thinking %}Reason.{% endif %}", (False, True)),
        ("{{ content.split('</think>')[-1] }}", (False, True)),
        ("[THINK]", (False, True)),
        ("{{ '<|channel|>analysis' }}", (False, True)),
        ("{{ tools ] }}", (False, False)),
        ({"default": "<seed:think>", "tool_use": "<tool_call>"}, (True, True)),
    ],
)
def test_a_template_shows_tools_and_reasoning(template, features):
    settings = TokenizerSettings({}, {"tokenizer_config.json": {"chat_template": template}})
    assert chat_features(settings) == features


def test_each_encoder_that_stands_in_for_a_template_has_its_features():
    assert ENCODER_FAMILIES.keys() == ENCODERS.keys()
    assert chat_features(TokenizerSettings({"model_type": "deepseek_v4"}, {})) == (True, True)
