"""Each family's chat format, under the name that `models/spec/chat_features.py` detects."""

import hashlib
from collections.abc import Container
from dataclasses import replace

from mlx_lm.tokenizer_utils import TokenizerWrapper

from thunderloom.engine.formats.arguments.elements import NestedElements
from thunderloom.engine.formats.arguments.json_values import JsonArguments
from thunderloom.engine.formats.arguments.parameters import TaggedParameters
from thunderloom.engine.formats.calls import NamedCalls, Tags
from thunderloom.engine.formats.chat_format import ChatFormat
from thunderloom.engine.formats.harmony import Harmony
from thunderloom.engine.formats.json_calls import JsonCalls, LlamaCalls
from thunderloom.engine.formats.library_calls import LibraryCalls
from thunderloom.engine.formats.schema import JSON_TYPES

_TOOL_CALL = Tags("<tool_call>", "</tool_call>")
_REASONING = (
    Tags("<mm:think>", "</mm:think>"),
    Tags("<seed:think>", "</seed:think>"),
    Tags("<longcat_think>", "</longcat_think>"),
    Tags("<|think:start|>", "<|think:end|>"),
    Tags("◁think▷", "◁/think▷"),
    Tags("<think>", "</think>"),
    Tags("[THINK]", "[/THINK]"),
)


def _qwen3_coder() -> ChatFormat:
    call = Tags("<function=", "</function>")
    arguments = TaggedParameters("<parameter=", ">", "</parameter>", call.close, padding="\n")
    return ChatFormat(NamedCalls(call, ">", arguments, _TOOL_CALL, omits_block_open=True))


def _glm() -> ChatFormat:
    arguments = TaggedParameters(
        "<arg_key>", "</arg_key>", "</arg_value>", _TOOL_CALL.close, value_open="<arg_value>"
    )
    calls = NamedCalls(_TOOL_CALL, "", arguments, name_ends=("<arg_key>", _TOOL_CALL.close))
    return ChatFormat(calls, end_markers=("<|observation|>",))


def _invoke(block: str, prefix: str = "", states_strings: bool = False) -> ChatFormat:
    """`<invoke name="…">` and `<parameter name="…">`, which several families share."""
    call = Tags(f'<{prefix}invoke name="', f"</{prefix}invoke>")
    tags = f'<{prefix}parameter name="', '">', f"</{prefix}parameter>", call.close
    arguments = TaggedParameters(*tags)
    if states_strings:
        stated = {kind: f'string="{str(kind == "string").lower()}">' for kind in JSON_TYPES}
        arguments = replace(arguments, name_close='" ', value_open=stated)
    return ChatFormat(NamedCalls(call, '">', arguments, Tags(f"<{block}>", f"</{block}>")))


def _minimax_m3() -> ChatFormat:
    prefix = "]<]minimax[>["
    call = Tags(f'{prefix}<invoke name="', f"{prefix}</invoke>")
    block = Tags(*(prefix + tag for tag in _TOOL_CALL))
    return ChatFormat(NamedCalls(call, '">', NestedElements(prefix), block))


def _deepseek(name_prefix: str, name_close: str, fence: str = "") -> ChatFormat:
    """V3 and V3.1, whose templates leave it to the caller to describe the tools."""
    block = Tags("<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>")
    call = Tags("<｜tool▁call▁begin｜>", f"{fence}<｜tool▁call▁end｜>")
    example = f"{call.open}{name_prefix}NAME{name_close}ARGUMENTS{fence and chr(10)}{call.close}"
    instructions = (
        "To call tools, write exactly this, with a tool's name and its arguments as a JSON "
        f"object. Repeat the inner part for each call.\n{block.open}{example}{block.close}"
    )
    calls = NamedCalls(call, name_close, JsonArguments(), block, name_prefix)
    return ChatFormat(calls, instructions=instructions)


def _kimi_k2() -> ChatFormat:
    calls = NamedCalls(
        Tags("<|tool_call_begin|>", "<|tool_call_end|>"),
        "<|tool_call_argument_begin|>",
        JsonArguments(),
        Tags("<|tool_calls_section_begin|>", "<|tool_calls_section_end|>"),
        name_prefix="functions.",
        call_id=(":", "[0-9]{1,5}"),
    )
    return ChatFormat(calls, call_id=lambda _, name, number: f"functions.{name}:{number}")


def _kimi_k3() -> ChatFormat:
    def tags(name: str) -> Tags:
        return Tags(f"<|open|>{name}<|sep|>", f"<|close|>{name}<|sep|>")

    call = Tags('<|open|>call tool="', tags("call").close)
    stated = {kind: f'type="{kind.replace("integer", "number")}"<|sep|>' for kind in JSON_TYPES}
    arguments = TaggedParameters(
        '<|open|>argument key="', '" ', tags("argument").close, call.close, stated
    )
    calls = NamedCalls(
        call, '"<|sep|>', arguments, tags("tools"), call_id=('" index="', "[0-9]{1,5}")
    )
    silent = *tags("response"), tags("message").close
    return ChatFormat(calls, tags("think"), silent, before_calls=tags("response").close)


def _mistral_id(call_id: str, _name: str, _number: int) -> str:
    """Nine letters and digits."""
    return hashlib.sha256(call_id.encode()).hexdigest()[:9]


def _mistral() -> ChatFormat:
    call_id = "[CALL_ID]", "[a-zA-Z0-9]{9}"
    calls = NamedCalls(Tags("[TOOL_CALLS]"), "[ARGS]", JsonArguments(), call_id=call_id)
    return ChatFormat(calls, call_id=_mistral_id)


def _gemma(tags: Tags, quote: str, response: str, reasoning: Tags | None = None) -> ChatFormat:
    calls = NamedCalls(tags, "", JsonArguments(quote), name_prefix="call:", name_ends=("{",))
    return ChatFormat(calls, reasoning, end_markers=(response,))


FORMATS = {
    "deepseek_v3": _deepseek("function<｜tool▁sep｜>", "\n```json\n", fence="```"),
    "deepseek_v31": _deepseek("", "<｜tool▁sep｜>"),
    "deepseek_v32": _invoke("｜DSML｜function_calls", "｜DSML｜", states_strings=True),
    "deepseek_v4": _invoke("｜DSML｜tool_calls", "｜DSML｜", states_strings=True),
    "function_gemma": _gemma(
        Tags("<start_function_call>", "<end_function_call>"),
        "<escape>",
        "<start_function_response>",
    ),
    "gemma4": _gemma(
        Tags("<|tool_call>", "<tool_call|>"),
        '<|"|>',
        "<|tool_response>",
        reasoning=Tags("<|channel>thought", "<channel|>"),
    ),
    "glm": _glm(),
    "harmony": Harmony(),
    "hermes": ChatFormat(JsonCalls(_TOOL_CALL)),
    "kimi_k2": _kimi_k2(),
    "kimi_k3": _kimi_k3(),
    "llama3": ChatFormat(LlamaCalls(), end_markers=("<|eom_id|>",)),
    "minimax_m2": _invoke("minimax:tool_call"),
    "minimax_m3": _minimax_m3(),
    "mistral": _mistral(),
    "mistral_nemo": ChatFormat(JsonCalls(Tags("[TOOL_CALLS]"), is_list=True), call_id=_mistral_id),
    "muse_spark": _invoke("atem:function_calls", "atem:"),
    "qwen3_coder": _qwen3_coder(),
}


def chat_format_of(
    family: str | None, tokenizer: TokenizerWrapper, template: str, added_tokens: Container[str]
) -> ChatFormat:
    chat_format = FORMATS.get(family or "", ChatFormat())
    if family not in FORMATS and tokenizer.has_tool_calling and tokenizer.tool_call_end:
        tags = Tags(tokenizer.tool_call_start, tokenizer.tool_call_end)
        chat_format = ChatFormat(LibraryCalls(tags, tokenizer.tool_parser))
    used = (tags for tags in _REASONING if tags.close in template or tags.open in template)
    known = (tags for tags in _REASONING if tags.close in added_tokens)
    reasoning = chat_format.reasoning or next(used, None) or next(known, None)
    return replace(chat_format, reasoning=reasoning)
