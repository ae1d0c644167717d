"""Whether a model's chat format has tools and reasoning. Pure: a template is lexed, never run."""

import re
from itertools import pairwise
from typing import NamedTuple

from jinja2 import Environment, TemplateSyntaxError

from thunderloom.models.spec.tokenizer_files import TokenizerSettings


class ChatFeatures(NamedTuple):
    tools: bool = False
    reasoning: bool = False


# For the families whose encoder, in `engine/formats/encoders.py`, stands in for a template.
ENCODER_FEATURES = {
    "deepseek_v32": ChatFeatures(tools=True, reasoning=True),
    "deepseek_v4": ChatFeatures(tools=True, reasoning=True),
    "deepseek_v41": ChatFeatures(),
    "deepseek_v41_text": ChatFeatures(),
    "kimi_k3": ChatFeatures(tools=True, reasoning=True),
}

# Closing markers count, since some templates only strip the reasoning from earlier replies.
_REASONING_MARKER = re.compile(
    r"[<\[◁][/|]?(?:\w+[:_])?think(?:ing)?(?::start)?\|?[>\]▷]"  # <think>, <mm:think>, [THINK]
    r"|<\|channel\|?>(?:analysis|thought)",  # gpt-oss and Gemma 4
    re.IGNORECASE,
)


def chat_features(settings: TokenizerSettings) -> ChatFeatures:
    if (family := settings.encoder_family) in ENCODER_FEATURES:
        return ENCODER_FEATURES[family]
    templates = settings.templates.get("default"), settings.tool_template
    (_, plain_text), (variables, tool_text) = (_lex(template or "") for template in templates)
    reasons = "enable_thinking" in variables or _REASONING_MARKER.search(plain_text + tool_text)
    return ChatFeatures(tools="tools" in variables, reasoning=bool(reasons))


def _lex(template: str) -> tuple[set[str], str]:
    """The variables, without attributes such as `message.tools`, and the literal text."""
    try:
        tokens = [token[1:] for token in Environment().lex(template) if token[1] != "whitespace"]
    except TemplateSyntaxError:  # a chat will be refused, with the template's error
        return set(), ""
    variables = {
        text for (_, before), (kind, text) in pairwise(tokens) if kind == "name" and before != "."
    }
    return variables, "\n".join(text for kind, text in tokens if kind in ("data", "string"))
