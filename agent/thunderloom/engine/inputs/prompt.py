"""Renders a request as the text of its prompt, with the model's own chat template."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.request import REASONING_EFFORTS, Message, Request
from thunderloom.engine.formats.chat_format import ChatFormat
from thunderloom.engine.formats.encoders import Dicts
from thunderloom.engine.formats.reply import ReplyRules
from thunderloom.engine.inputs.history import alternating, as_dicts, fit_history
from thunderloom.engine.inputs.pictures import PromptPictures
from thunderloom.engine.inputs.template import ChatTemplate
from thunderloom.engine.inputs.tokenizer_info import TokenizerInfo

_RESERVED_VARIABLES = frozenset(
    {"messages", "conversations", "tools", "chat_template", "add_generation_prompt"}
    | {"continue_final_message", "return_assistant_tokens_mask"}
)


@dataclass(frozen=True)
class RenderedChat:
    text: str
    opening: str  # the end of `text` that is also the beginning of the reply


def render_chat(
    request: Request, rules: ReplyRules, info: TokenizerInfo, pictures: PromptPictures | None = None
) -> RenderedChat:
    chat_format = info.chat_format
    if info.template is None:
        fix = "Choose an instruction-tuned model, or send a raw prompt (--raw)."
        raise ThunderloomError.in_field("messages", "This model has no chat template.", fix)
    if request.tools and not chat_format.open_call:
        cause = "This model has no format for tool calls."
        raise ThunderloomError.in_field("tools", cause, "Choose one that has, or send no tools.")

    messages = pictures.marked(request.messages) if pictures else list(request.messages)
    begun = messages.pop() if request.continue_final_message else Message(role="assistant")
    thinking = _thinking(request, rules, begun)
    variables = _variables(request, thinking, info)
    text = _render(messages, request, variables, info.template, info, pictures)
    text = pictures.expanded(text) if pictures else text

    reasoning = chat_format.reasoning
    opened = reasoning.open if reasoning and text.rstrip().endswith(reasoning.open) else ""
    forced = _forced_start(chat_format, rules, thinking, bool(opened), bool(begun.reasoning))
    if begun.content or not reasoning:
        forced += info.escaper.escape(begun.content)
    else:
        forced += info.escaper.escape(begun.reasoning)
    return RenderedChat(text + forced, opened + forced)


def _thinking(request: Request, rules: ReplyRules, begun: Message) -> bool | None:
    """A required call or a schema applies from the first token, unless reasoning was asked for."""
    if begun.content or begun.reasoning:
        return not begun.content
    if rules.must_call or rules.json_schema is not None:
        return bool(request.thinking)
    return request.thinking


def _forced_start(
    chat_format: ChatFormat, rules: ReplyRules, thinking: bool | None, is_open: bool, resumes: bool
) -> str:
    reasoning = chat_format.reasoning
    if thinking and reasoning:
        must_open = resumes or rules.must_call or rules.json_schema is not None
        return reasoning.open if must_open and not is_open else ""
    if thinking is None:
        return ""
    close = reasoning.close if reasoning and is_open else ""
    if rules.must_call:
        return close + chat_format.open_call
    return close + ("" if rules.tools else chat_format.open_answer)


def _variables(request: Request, thinking: bool | None, info: TokenizerInfo) -> dict[str, Any]:
    """Families name the switch for reasoning in three ways."""
    if reserved := _RESERVED_VARIABLES & request.template_variables.keys():
        cause = f"The template variable {min(reserved)} is set by the request itself."
        raise ThunderloomError.in_field("template_variables", cause, "Remove it.")
    is_on = info.chat_format.reasoning is not None if thinking is None else thinking
    variables: dict[str, Any] = {"enable_thinking": is_on, "thinking": is_on}
    if thinking is not None:
        variables["thinking_mode"] = "enabled" if thinking else "disabled"
    effort = "low" if thinking is False and info.chat_format.efforts else request.reasoning_effort
    if effort and info.efforts is not None:
        variables["reasoning_effort"] = _nearest_effort(effort, info.efforts)
    return variables | info.escaper.escape(request.template_variables)


def _nearest_effort(asked: str, named: Sequence[str]) -> str:
    """A template that names one level has an unnamed default for the others."""
    position = REASONING_EFFORTS.index
    nearest = min(named, key=lambda e: abs(position(e) - position(asked)), default=asked)
    return nearest if len(named) > 1 or abs(position(nearest) - position(asked)) <= 1 else asked


def _render(
    messages: list[Message],
    request: Request,
    variables: dict[str, Any],
    template: ChatTemplate,
    info: TokenizerInfo,
    pictures: PromptPictures | None,
) -> str:
    tools = info.escaper.escape([tool.declaration for tool in request.tools])
    describes_tools = bool(tools) and not template.shows_tools
    if describes_tools:
        messages = _with_tool_list(messages, request)

    def render(dicts: Dicts) -> str:
        return template.render(dicts, tools, variables)

    fitted, reason = fit_history(messages, template, info.chat_format), ""
    for history in (fitted, alternating(fitted)):
        dicts = info.escaper.escape(as_dicts(history, template, info.chat_format))
        if describes_tools and info.chat_format.instructions:  # its markers are real ones
            dicts[0]["content"] += f"\n\n{info.chat_format.instructions}"
        try:
            if text := pictures.render(dicts, render) if pictures else render(dicts):
                return text
        except ModuleNotFoundError as error:
            cause = f"This model's chat format needs {error.name}, which is not installed."
            fix = 'Run `pip install ".[vlm]"` in Thunderloom\'s folder.'
            raise ThunderloomError.in_field("messages", cause, fix) from error
        except Exception as error:
            reason = reason or str(error)
    cause = f"The model's chat template refused these messages: {reason or 'it gave no text'}"
    fix = "Check their roles and their order, and the tools' schemas."
    raise ThunderloomError.in_field("messages", f"{cause[:500].rstrip('.')}.", fix)


def _with_tool_list(messages: list[Message], request: Request) -> list[Message]:
    lines = (json.dumps(t.declaration["function"], ensure_ascii=False) for t in request.tools)
    listing = Message(role="system", content="\n".join(["# Tools\n\nYou can call these:", *lines]))
    at = next((n for n, message in enumerate(messages) if message.role != "system"), len(messages))
    return [*messages[:at], listing, *messages[at:]]
