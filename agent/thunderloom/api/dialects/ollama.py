"""Requests to Ollama's /api/chat and /api/generate."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal

from pydantic import AliasPath, BeforeValidator, Field

from thunderloom.api.dialects.content import ContentReader
from thunderloom.api.dialects.ollama_encoder import OllamaChatEncoder, OllamaEncoder
from thunderloom.api.dialects.ollama_options import OPTION_NAMES, KeepAlive, Options
from thunderloom.api.dialects.openai import ANY_OBJECT, Arguments, Function
from thunderloom.api.dialects.request import ApiBaseModel, ApiRequest, Many, ToolName
from thunderloom.api.dialects.tools import tool_fields
from thunderloom.api.dialects.translation import Translation
from thunderloom.api.errors import ApiError, Json
from thunderloom.domain.request import JsonObject, Message, ReasoningEffort, ToolCall

_NO_TRUNCATION = "A prompt that is too long is refused, and never cut. Leave this out."


def _as_schema(given: object) -> object:
    if isinstance(given, str) and given not in ("", "json"):
        raise ValueError('Input should be "json" or a JSON schema')
    return ANY_OBJECT if given == "json" else given or None


def _lowered(given: object) -> object:
    return given.lower() if isinstance(given, str) else given


class _Call(ApiBaseModel):
    id: str = ""
    name: ToolName = Field(validation_alias=AliasPath("function", "name"))
    arguments: Arguments = Field({}, validation_alias=AliasPath("function", "arguments"))


class _Message(ApiBaseModel):
    role: Annotated[Literal["system", "user", "assistant", "tool"], BeforeValidator(_lowered)]
    content: str = ""
    thinking: str = ""
    images: Many[str] = ()
    tool_calls: Many[_Call] = ()
    tool_name: str = ""
    tool_call_id: str = ""


class _Tool(ApiBaseModel):
    type: Literal["function"] = "function"
    function: Function


class OllamaRequest(ApiRequest):
    REFUSED_FIELDS: ClassVar = {
        "truncate": _NO_TRUNCATION,
        "shift": _NO_TRUNCATION,
        "runner": "Every model runs on MLX.",
        "_debug_render_only": "The rendered prompt cannot be returned.",
    }

    stream: bool = True
    format: Annotated[JsonObject | None, BeforeValidator(_as_schema)] = None
    options: Options = Options()
    keep_alive: KeepAlive | None = None
    think: Literal[True, False, ReasoningEffort] | None = None
    logprobs: bool = False
    top_logprobs: int = 0

    @property
    def context_tokens(self) -> int | None:
        return self.options.num_ctx or None

    @property
    def keep_alive_s(self) -> float | None:
        return self.keep_alive

    @property
    @abstractmethod
    def only_loads(self) -> bool:
        """Whether it asks for no reply, and only loads or unloads the model."""

    @abstractmethod
    def encoder(self, model: str) -> OllamaEncoder: ...

    def client_field_name(self, field: str) -> str:
        name = field.removeprefix("sampling.").partition(".")[0]
        if option := (OPTION_NAMES | {"context_tokens": "num_ctx"}).get(name):
            return f"options.{option}"
        names = {"json_schema": "format", "logprobs": "top_logprobs", "thinking": "think"}
        return names.get(name) or super().client_field_name(field)

    def _sampling_fields(self) -> Json:
        logprobs = {"logprobs": self.top_logprobs} if self.logprobs else {}
        if self.top_logprobs and not self.logprobs:
            raise ApiError(400, "It needs logprobs to be true.", "top_logprobs")
        return self.options.sampling_fields() | logprobs

    def _shared_fields(self, translation: Translation) -> Json:
        for note in self.options.left_out():
            translation.leave_out(note)
        return {
            "json_schema": self.format,
            "thinking": None if self.think is None else bool(self.think),
            "reasoning_effort": self.think if isinstance(self.think, str) else None,
        }


class OllamaChatRequest(OllamaRequest):
    messages: Many[_Message] = ()
    tools: Many[_Tool] = ()

    @property
    def only_loads(self) -> bool:
        return not self.messages

    def encoder(self, model: str) -> OllamaChatEncoder:
        return OllamaChatEncoder(self.model or model)

    def _request_fields(self, translation: Translation) -> Json:
        messages: list[Message] = []
        unanswered: list[ToolCall] = []
        for index, turn in enumerate(self.messages):
            is_latest = turn.role == "user" and index == len(self.messages) - 1
            reader = ContentReader(translation, f"messages.{index}.images", is_latest)
            calls = tuple(
                # The same ids every time, so that the prefix cache still serves.
                ToolCall(
                    id=call.id or f"call_{index}_{n}", name=call.name, arguments=call.arguments
                )
                for n, call in enumerate(turn.tool_calls)
            )
            unanswered = list(calls) or unanswered
            messages.append(
                Message(
                    role=turn.role,
                    content=_with_images(turn.content, turn.images, reader),
                    reasoning=turn.thinking,
                    tool_calls=calls,
                    tool_call_id=_answered(turn, unanswered) if turn.role == "tool" else None,
                )
            )
        last = messages[-1]
        is_begun = len(messages) > 1 and last.role == "assistant" and not last.tool_calls
        if unnamed := [i for i, tool in enumerate(self.tools) if not tool.function.name]:
            raise ApiError(400, "Field required", f"tools.{unnamed[0]}.function.name")
        tools = [tool.function.to_tool() for tool in self.tools]
        return {
            "messages": messages[:-1] if is_begun and not last.content else messages,
            "continue_final_message": is_begun and bool(last.content),
            **tool_fields(tools, "auto", None, is_parallel=True),
            **self._shared_fields(translation),
        }


class OllamaGenerateRequest(OllamaRequest):
    FIELD_NAMES: ClassVar = {"messages": ("prompt",)}
    REFUSED_FIELDS: ClassVar = OllamaRequest.REFUSED_FIELDS | {
        "suffix": "Put the model's own fill-in-the-middle markers in a raw prompt.",
        "template": "Apply the template yourself, and send the result with raw.",
        "context": "Ollama has deprecated this. Use /api/chat for a conversation.",
        **dict.fromkeys(("width", "height", "steps"), "Replies are only text."),
    }

    prompt: str = ""
    system: str = ""
    images: Many[str] = ()
    raw: bool = False

    @property
    def only_loads(self) -> bool:
        return not (self.prompt or self.images)

    def encoder(self, model: str) -> OllamaEncoder:
        return OllamaEncoder(self.model or model)

    def _request_fields(self, translation: Translation) -> Json:
        fields = self._shared_fields(translation)
        if self.raw:
            for name in ("system", "images", "think"):
                if getattr(self, name):
                    raise ApiError(400, "It needs the chat template, which raw leaves out.", name)
            return fields | {"prompt": self.prompt}
        text = _with_images(self.prompt, self.images, ContentReader(translation, "images", True))
        system = [Message(role="system", content=self.system)] if self.system else []
        return fields | {"messages": [*system, Message(role="user", content=text)]}


def _with_images(text: str, images: Sequence[str], reader: ContentReader) -> str:
    marks = []
    for index, data in enumerate(images):
        own = reader.at(index)
        try:
            marks.append(own.part({"type": "image", "source": {"type": "base64", "data": data}}))
        except ApiError as error:
            raise ApiError(error.status, error.reason, own.field) from None
    return "\n".join([*marks, text] if text else marks)


def _answered(turn: _Message, unanswered: list[ToolCall]) -> str | None:
    """The id of the call that a tool's message answers. Many clients give only a name."""
    by_id = (call for call in unanswered if call.id == turn.tool_call_id)
    by_name = (call for call in unanswered if call.name == turn.tool_name)
    call = next(by_id, None) or next(by_name, None) or next(iter(unanswered), None)
    if call:
        unanswered.remove(call)
    return call.id if call else turn.tool_call_id or None
