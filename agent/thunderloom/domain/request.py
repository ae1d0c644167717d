"""A request for text, and the events of its reply."""

import uuid
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, Field, JsonValue, model_validator
from pydantic_core import to_json

from thunderloom.domain.base import Frozen
from thunderloom.domain.picture import MAX_PICTURES, Picture
from thunderloom.domain.plan import Plan
from thunderloom.domain.problem import Problem
from thunderloom.domain.sampling import Sampling

MAX_JSON_DEPTH = 64
MAX_TOOLS = 512
MAX_MESSAGES = 10_000  # some templates take time that grows with the square of their number

ReasoningEffort = Literal["low", "medium", "high", "xhigh", "max"]
REASONING_EFFORTS: tuple[str, ...] = get_args(ReasoningEffort)

FinishReason = Literal["end_of_sequence", "max_tokens", "stop_sequence", "cancelled"]


def _check_depth(value: dict[str, JsonValue]) -> dict[str, JsonValue]:
    level: list[JsonValue] = [value]
    for _ in range(MAX_JSON_DEPTH):
        inner = (item.values() if isinstance(item, dict) else item for item in _containers(level))
        level = [child for children in inner for child in children]
    if _containers(level):
        raise ValueError(f"it is nested more than {MAX_JSON_DEPTH} levels deep")
    return value


def _containers(values: list[JsonValue]) -> list[dict[str, JsonValue] | list[JsonValue]]:
    return [value for value in values if isinstance(value, dict | list)]


JsonObject = Annotated[dict[str, JsonValue], AfterValidator(_check_depth)]


class Tool(Frozen):
    name: Annotated[str, Field(min_length=1, max_length=256)]
    description: str = ""
    parameters: JsonObject = Field(default_factory=dict)  # a JSON schema
    strict: bool = False  # a grammar makes the arguments match it

    @property
    def declaration(self) -> dict[str, Any]:
        """The tool in OpenAI's form, which templates expect."""
        function = self.model_dump(include={"name", "description", "parameters"})
        function["parameters"] = {"type": "object", "properties": {}} | function["parameters"]
        return {"type": "function", "function": function}


class ToolCall(Frozen):
    id: str = Field(default_factory=lambda: f"call_{uuid.uuid4().hex[:24]}")
    name: str
    arguments: JsonObject


class ToolCallDelta(Frozen):
    """The next piece of the JSON text of a call's arguments."""

    id: str
    name: str
    arguments: str = ""


class Message(Frozen):
    role: Literal["system", "user", "assistant", "tool"]
    content: str = ""
    images: tuple[Picture, ...] = ()
    reasoning: str = ""  # an assistant's
    tool_calls: tuple[ToolCall, ...] = ()  # an assistant's
    tool_call_id: str | None = None  # the call that a tool's message answers


class Request(Frozen):
    """Either `messages`, for the chat template, or a raw `prompt`, whose reply is not parsed."""

    id: str = Field(max_length=64, default_factory=lambda: uuid.uuid4().hex)
    messages: Annotated[tuple[Message, ...], Field(max_length=MAX_MESSAGES)] = ()
    continue_final_message: bool = False  # which must be the assistant's
    prompt: str | tuple[Annotated[int, Field(ge=0)], ...] | None = None  # text, or token ids
    sampling: Sampling = Sampling()
    tools: Annotated[tuple[Tool, ...], Field(max_length=MAX_TOOLS)] = ()
    allowed_tools: Annotated[tuple[str, ...], Field(min_length=1)] | None = None  # None: all
    must_call_tool: bool = False
    parallel_tool_calls: bool = True
    json_schema: JsonObject | None = None  # the answer will match it
    thinking: bool | None = None  # None leaves it to the model's template
    reasoning_effort: ReasoningEffort | None = None
    reasoning_budget: Annotated[int, Field(ge=1)] | None = None  # in tokens
    template_variables: JsonObject = Field(default_factory=dict)
    cache_salt: Annotated[str, Field(min_length=1, max_length=1024)] | None = None
    from_api: bool = False  # rather than from the owner's window, commands or Python
    chat_id: Annotated[str, Field(max_length=64)] | None = None  # see `Client.forget_chat`
    asked_at: str = ""  # the node id of the agent that took it, which that agent sets

    @property
    def prefix_scope(self) -> str:
        """Only requests of one scope share cached prefixes, which would reveal their prompts."""
        return f"{'api' if self.from_api else 'owner'}:{self.cache_salt or ''}"

    @property
    def characters(self) -> int:
        """About how much text its prompt has, wherever that stands."""
        calls = [call for message in self.messages for call in message.tool_calls]
        structured = self.tools, calls, self.template_variables
        texts = (len(message.content) + len(message.reasoning) for message in self.messages)
        return len(self.prompt or "") + sum(texts) + sum(len(to_json(p)) for p in structured if p)

    @property
    def pictures(self) -> list[Picture]:
        return [picture for message in self.messages for picture in message.images]

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if bool(self.messages) == (self.prompt is not None):
            raise ValueError("give either messages or a prompt")
        if self.must_call_tool and not (self.tools and self.messages):
            raise ValueError("a tool call can be required only in a chat with tools")
        if unknown := set(self.allowed_tools or ()) - {tool.name for tool in self.tools}:
            raise ValueError(f"allowed_tools names {min(unknown)!r}, which is not among the tools")
        last = self.messages[-1] if self.messages[1:] else None
        can_continue = last and last.role == "assistant" and not last.tool_calls
        if self.continue_final_message and (self.must_call_tool or not can_continue):
            raise ValueError("messages must end with an assistant's text, and require no call")
        if len(self.pictures) > MAX_PICTURES:
            raise ValueError(f"a request takes at most {MAX_PICTURES} pictures")
        if any(
            message.images and message.role in ("system", "assistant") for message in self.messages
        ):
            raise ValueError("only a user's message or a tool's result can have pictures")
        if self.reasoning_budget and self.sampling.num_beams > 1:
            raise ValueError("reasoning_budget cannot be kept in a beam search")
        return self


class Logprob(Frozen):
    """A token's raw log-probability, before any penalty, temperature or filter."""

    id: int
    token: str
    bytes: tuple[int, ...] = ()  # exact, even if the token is only part of a character
    logprob: float
    top: tuple["Logprob", ...] = ()


class Result(Frozen):
    text: str
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tokens: tuple[str, ...]
    token_ids: tuple[int, ...]
    logprobs: tuple[Logprob, ...] = ()
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    latency_ms: float
    time_to_first_token_ms: float | None
    tokens_per_second: float | None  # after the first token; None with fewer than two
    token_latencies_ms: tuple[float, ...]
    finish_reason: FinishReason
    stop_sequence: str | None = None  # the one that ended it
    plan: Plan


class Prefill(Frozen):
    """Prefill progress. The first event comes when the request leaves the queue."""

    type: Literal["prefill"] = "prefill"
    done_tokens: int
    prompt_tokens: int
    cached_tokens: int


class Token(Frozen):
    """A sampled token and its output, which is empty inside a character or a marker."""

    type: Literal["token"] = "token"
    sequence: int = 0
    id: int
    text: str = ""
    reasoning: str = ""
    call_deltas: tuple[ToolCallDelta, ...] = ()
    tool_calls: tuple[ToolCall, ...] = ()  # each one whole, once it is complete
    logprob: Logprob | None = None
    latency_ms: float


class Finished(Frozen):
    """Ends one sequence. Sequences come in order, and a cancelled one is the last."""

    type: Literal["finished"] = "finished"
    sequence: int = 0
    result: Result


class Interrupted(Frozen):
    """Why the reply has paused. It resumes by itself, with no token lost or repeated."""

    type: Literal["interrupted"] = "interrupted"
    problem: Problem


ReplyEvent = Annotated[Prefill | Token | Interrupted | Finished, Field(discriminator="type")]
