"""Chat encoders, for families whose makers publish Python code in place of a chat template.

The code that runs is mlx-lm's or mlx-vlm's copy, and never the repository's.
"""

import json
from collections.abc import Callable
from typing import Any

from mlx_lm.tokenizer_utils import TokenizerWrapper

_Dicts = list[dict[str, Any]]
# From the tokenizer, the messages, the tools and whether to reason, to the prompt's tokens.
ChatEncoder = Callable[[TokenizerWrapper, _Dicts, _Dicts, bool], list[int]]


def _deepseek_v32(
    tokenizer: TokenizerWrapper, messages: _Dicts, tools: _Dicts, thinking: bool
) -> list[int]:
    """mlx-lm's encoder writes tools only into a system message, and wants arguments as JSON."""
    from mlx_lm.chat_templates.deepseek_v32 import encode_messages

    system = [{"role": "system", "content": ""}] * (bool(tools) and messages[0]["role"] != "system")
    history = [*system, *map(_with_json_arguments, messages)]
    text = encode_messages(history, "thinking" if thinking else "chat", tools=tools)
    return _encode(tokenizer, text)


def _deepseek_v4(
    tokenizer: TokenizerWrapper, messages: _Dicts, tools: _Dicts, thinking: bool
) -> list[int]:
    from mlx_vlm.models.deepseek_v4.processing_deepseek_v4 import encode_deepseek_v4_prompt

    return _encode(tokenizer, encode_deepseek_v4_prompt(messages, tools, thinking))


def _deepseek_v41(
    tokenizer: TokenizerWrapper, messages: _Dicts, tools: _Dicts, thinking: bool
) -> list[int]:
    """mlx-vlm has only a template of plain turns, with no reasoning."""
    from mlx_vlm.models.deepseek_v41.processing_deepseek_v41 import DEFAULT_CHAT_TEMPLATE

    if tools or any(message["role"] == "tool" for message in messages):
        raise ValueError("mlx-vlm's template for DeepSeek V4.1 has no tools")
    return list(
        tokenizer.apply_chat_template(
            messages, chat_template=DEFAULT_CHAT_TEMPLATE, add_generation_prompt=True
        )
    )


def _kimi_k3(
    tokenizer: TokenizerWrapper, messages: _Dicts, tools: _Dicts, thinking: bool
) -> list[int]:
    """Each segment is tokenized alone, and a marker in a message's text stays plain text."""
    from mlx_vlm.models.kimi_k3.encoding_k3 import build_chat_segments

    segments = build_chat_segments(messages, tools, thinking=thinking, thinking_effort="max")
    return [
        token
        for segment in segments
        for token in _encode(tokenizer, segment.text, markers=segment.allow_special)
    ]


def _with_json_arguments(message: dict[str, Any]) -> dict[str, Any]:
    functions = (call["function"] for call in message.get("tool_calls", ()))
    calls = [{"function": f | {"arguments": json.dumps(f["arguments"])}} for f in functions]
    return message | {"tool_calls": calls}


def _encode(tokenizer: TokenizerWrapper, text: str, markers: bool = True) -> list[int]:
    return list(tokenizer.encode(text, add_special_tokens=False, split_special_tokens=not markers))


ENCODERS: dict[str, ChatEncoder] = {
    "deepseek_v32": _deepseek_v32,
    "deepseek_v4": _deepseek_v4,
    "deepseek_v41": _deepseek_v41,
    "deepseek_v41_text": _deepseek_v41,
    "kimi_k3": _kimi_k3,
}
