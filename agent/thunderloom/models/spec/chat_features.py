"""Detects a model's chat format, and whether it reasons. Pure: a template is lexed, never run."""

import re
from itertools import pairwise
from typing import NamedTuple

from jinja2 import Environment, TemplateSyntaxError

from thunderloom.models.spec.tokenizer_files import TokenizerSettings


class ChatFeatures(NamedTuple):
    tools: bool = False
    reasoning: bool = False


# The families whose encoder, in `engine/formats/encoders.py`, stands in for a template.
ENCODER_FAMILIES = {
    "deepseek_v32": "deepseek_v32",
    "deepseek_v4": "deepseek_v4",
    "deepseek_v41": None,
    "deepseek_v41_text": None,
    "kimi_k3": "kimi_k3",
}
# The first family whose markers are all in the template. `engine/formats/families.py` has its
# format, or else mlx-lm has a parser.
_FAMILY_MARKERS = (
    ("harmony", "<|channel|>", "<|message|>"),
    ("minimax_m3", "]<]minimax[>["),
    ("minimax_m2", "<minimax:tool_call>"),
    ("muse_spark", "<atem:function_calls>"),
    ("gemma4", "<|tool_call>", "<tool_call|>"),
    ("function_gemma", "<start_function_call>"),
    ("deepseek_v32", "｜DSML｜", "function_calls"),
    ("deepseek_v4", "｜DSML｜"),
    ("deepseek_v3", "<｜tool▁sep｜>", "```json"),
    ("deepseek_v31", "<｜tool▁sep｜>"),
    ("kimi_k2", "<|tool_calls_section_begin|>"),
    ("mistral", "[TOOL_CALLS]", "[ARGS]"),
    ("mistral_nemo", "[TOOL_CALLS]"),
    ("longcat", "<longcat_tool_call>"),
    ("glm", "<arg_key>"),
    ("pythonic", "<|tool_call_start|>"),
    ("pythonic", "<|tool_list_start|>"),
    ("minicpm5", '<function name="', '<param name="'),
    ("qwen3_coder", "<tool_call>", "<function="),
    ("hermes", "<tool_call>"),
    ("llama3", "ipython", '"parameters"'),
)
# Closing markers count, since some templates only strip the reasoning from earlier replies.
_REASONING_MARKER = re.compile(
    r"[<\[◁][/|]?(?:\w+[:_])?think(?:ing)?(?::start)?\|?[>\]▷]"  # <think>, <mm:think>, [THINK]
    r"|<\|channel\|?>(?:analysis|thought)",  # gpt-oss and Gemma 4
    re.IGNORECASE,
)


def tool_family(settings: TokenizerSettings) -> str | None:
    """The family whose syntax for tool calls the model uses. None if it cannot call tools."""
    if (encoder := settings.encoder_family) in ENCODER_FAMILIES:
        return ENCODER_FAMILIES[encoder]
    template = settings.tool_template or ""
    found = (name for name, *markers in _FAMILY_MARKERS if all(m in template for m in markers))
    return next(found, None)


def chat_features(settings: TokenizerSettings) -> ChatFeatures:
    has_tools = tool_family(settings) is not None
    if settings.encoder_family in ENCODER_FAMILIES:
        return ChatFeatures(tools=has_tools, reasoning=has_tools)
    templates = settings.templates.get("default"), settings.tool_template
    (_, plain_text), (variables, tool_text) = (lex(template or "") for template in templates)
    reasons = "enable_thinking" in variables or _REASONING_MARKER.search(plain_text + tool_text)
    return ChatFeatures(tools=has_tools, reasoning=bool(reasons))


def lex(template: str) -> tuple[set[str], str]:
    """The variables, without attributes such as `message.tools`, and the literal text."""
    try:
        tokens = [token[1:] for token in Environment().lex(template) if token[1] != "whitespace"]
    except TemplateSyntaxError:  # a chat will be refused, with the template's error
        return set(), ""
    variables = {
        text for (_, before), (kind, text) in pairwise(tokens) if kind == "name" and before != "."
    }
    return variables, "\n".join(text for kind, text in tokens if kind in ("data", "string"))
