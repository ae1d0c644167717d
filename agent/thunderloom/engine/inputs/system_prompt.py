"""Finds where a prompt's system messages and tools end, since the next chat will begin alike."""

from functools import lru_cache

from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.request import Message, Request
from thunderloom.engine.inputs.tokenize import tokenize_request
from thunderloom.engine.inputs.tokenizer_info import TokenizerInfo
from thunderloom.engine.schedule.state import common_prefix_length

_OTHER = Message(role="user", content="⁂")  # with which no real message begins
_SHAPING = {"tools", "json_schema", "thinking", "reasoning_effort", "template_variables"}


def system_tokens(request: Request, tokens: list[int], info: TokenizerInfo, context: int) -> int:
    """Templates place these freely, so it is the part in common with another chat's prompt."""
    turns = (at for at, message in enumerate(request.messages) if message.role != "system")
    system = request.messages[: next(turns, 0)]
    if not request.messages or not (system or request.tools):
        return 0
    other = request.model_copy(update={"messages": (*system, _OTHER)})
    opening = _tokens(other.model_dump_json(include={"messages", *_SHAPING}), info, context)
    return common_prefix_length(opening, tokens)


@lru_cache(maxsize=4)  # an agent sends the same one at every step
def _tokens(request: str, info: TokenizerInfo, context_tokens: int) -> list[int]:
    try:
        return tokenize_request(Request.model_validate_json(request), info, context_tokens).tokens
    except ThunderloomError:
        return []
