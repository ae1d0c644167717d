"""Chat encoders, for families whose makers publish Python code in place of a chat template.

The code that runs is mlx-lm's or mlx-vlm's copy, and never the repository's.
"""

import json
from collections.abc import Callable, Mapping
from itertools import groupby
from typing import Any

from thunderloom.engine.formats.markers import TOKEN_BREAK

Dicts = list[dict[str, Any]]
# From the messages, the tools and the template's variables, to the prompt.
ChatEncoder = Callable[[Dicts, Dicts, Mapping[str, Any]], str]


def jinja_encoder(templates: Mapping[str, str]) -> ChatEncoder:
    from transformers.utils.chat_template_utils import render_jinja_template  # not in followers

    def encode(messages: Dicts, tools: Dicts, variables: Mapping[str, Any]) -> str:
        template = (tools and templates.get("tool_use")) or templates["default"]
        rendered: Any = render_jinja_template(
            [messages],
            tools=[*tools] or None,
            chat_template=template,
            add_generation_prompt=True,
            **variables,
        )
        return str(rendered[0][0])

    return encode


def _deepseek_v32(messages: Dicts, tools: Dicts, variables: Mapping[str, Any]) -> str:
    """mlx-lm's encoder writes tools only into a system message, and wants arguments as JSON."""
    from mlx_lm.chat_templates.deepseek_v32 import encode_messages

    system = [{"role": "system", "content": ""}] * (bool(tools) and messages[0]["role"] != "system")
    history = [*system, *map(_with_json_arguments, messages)]
    return encode_messages(history, "thinking" if variables["thinking"] else "chat", tools=tools)


def _deepseek_v4(messages: Dicts, tools: Dicts, variables: Mapping[str, Any]) -> str:
    from mlx_vlm.models.deepseek_v4.processing_deepseek_v4 import encode_deepseek_v4_prompt

    thinking, effort = variables["thinking"], variables.get("reasoning_effort")
    return str(encode_deepseek_v4_prompt(messages, tools, thinking, effort))


def _deepseek_v41(messages: Dicts, tools: Dicts, variables: Mapping[str, Any]) -> str:
    """mlx-vlm has only a template of plain turns, with no reasoning."""
    from mlx_vlm.models.deepseek_v41.processing_deepseek_v41 import DEFAULT_CHAT_TEMPLATE

    return jinja_encoder({"default": DEFAULT_CHAT_TEMPLATE})(messages, tools, variables)


def _kimi_k3(messages: Dicts, tools: Dicts, variables: Mapping[str, Any]) -> str:
    """The model was trained with each segment tokenized alone."""
    from mlx_vlm.models.kimi_k3.encoding_k3 import build_chat_segments

    effort = variables.get("reasoning_effort", "max")
    segments = build_chat_segments(
        messages, tools, thinking=variables["thinking"], thinking_effort=effort
    )
    runs = groupby(segments, lambda segment: segment.allow_special)
    return "".join(
        ("" if is_special else TOKEN_BREAK).join(segment.text for segment in run)
        for is_special, run in runs
    )


def _with_json_arguments(message: dict[str, Any]) -> dict[str, Any]:
    functions = (call["function"] for call in message.get("tool_calls", ()))
    calls = [
        {"function": f | {"arguments": json.dumps(f["arguments"], ensure_ascii=False)}}
        for f in functions
    ]
    return message | {"tool_calls": calls}


ENCODERS: dict[str, ChatEncoder] = {
    "deepseek_v32": _deepseek_v32,
    "deepseek_v4": _deepseek_v4,
    "deepseek_v41": _deepseek_v41,
    "deepseek_v41_text": _deepseek_v41,
    "kimi_k3": _kimi_k3,
}
ENCODER_EFFORTS = {"deepseek_v4": ("low", "high", "max"), "kimi_k3": ("low", "high", "max")}
