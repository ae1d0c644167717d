"""A request to OpenAI's Chat Completions."""

from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AliasChoices, AliasPath, Field, model_validator

from thunderloom.api.dialects.chat_encoder import ChatEncoder
from thunderloom.api.dialects.choices import StreamOptions
from thunderloom.api.dialects.content import Content, ContentReader
from thunderloom.api.dialects.openai import (
    ANY_OBJECT,
    STRING_AS_TYPE,
    Arguments,
    Effort,
    Function,
    Verbosity,
    answer_instructions,
    reasoning_fields,
)
from thunderloom.api.dialects.request import ApiBaseModel, ApiRequest, Many, ToolName
from thunderloom.api.dialects.tools import (
    CUSTOM_INPUT,
    CustomFormat,
    custom_tool,
    skip_hosted_tool,
    tool_fields,
)
from thunderloom.api.dialects.translation import Translation
from thunderloom.api.errors import ApiError, Json
from thunderloom.domain.request import JsonObject, Message, Tool, ToolCall

_NAME = AliasChoices(AliasPath("function", "name"), AliasPath("custom", "name"))


class _Call(ApiBaseModel):
    id: str
    name: str = Field(validation_alias=_NAME)
    arguments: Arguments = Field({}, validation_alias=AliasPath("function", "arguments"))
    input: str | None = Field(None, validation_alias=AliasPath("custom", "input"))

    def to_call(self) -> ToolCall:
        arguments = self.arguments if self.input is None else {CUSTOM_INPUT: self.input}
        return ToolCall(id=self.id, name=self.name, arguments=arguments)


class _Message(ApiBaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    name: str = ""
    content: Content = ()
    refusal: str = ""
    reasoning: str = Field("", validation_alias=AliasChoices("reasoning_content", "reasoning"))
    tool_calls: Many[_Call] = ()
    tool_call_id: str | None = None
    function_call: None = None
    audio: Json | None = None

    def to_message(self, reader: ContentReader) -> Message:
        text = reader.text(self.content) + self.refusal
        if self.audio:
            reader.translation.leave_out("audio")
        if self.name and self.role == "assistant":  # the model would imitate a name
            reader.translation.leave_out("an assistant's name")
        elif self.name and self.role != "tool":
            text = f"{self.name}: {text}"
        return Message(
            role="system" if self.role == "developer" else self.role,
            content=text,
            reasoning=self.reasoning,
            tool_calls=tuple(call.to_call() for call in self.tool_calls),
            tool_call_id=self.tool_call_id,
        )


class _CustomFormat(ApiBaseModel):
    type: Literal["text", "grammar"] = "text"
    grammar: CustomFormat = CustomFormat()


class _Custom(ApiBaseModel):
    name: ToolName = ""
    description: str = ""
    format: _CustomFormat = _CustomFormat()


class _Tool(ApiBaseModel):
    type: str = "function"
    function: Function = Function()
    custom: _Custom = _Custom()

    @property
    def name(self) -> str:
        return self.function.name or self.custom.name

    @model_validator(mode="after")
    def _is_named(self) -> Self:
        if self.type in ("function", "custom") and not getattr(self, self.type).name:
            raise ValueError(f"{self.type}.name is required")
        return self


class _AllowedTools(ApiBaseModel):
    mode: Literal["auto", "required"] = "auto"
    tools: Many[_Tool] = ()


class _ToolChoice(_Tool):
    type: Literal["auto", "none", "required", "function", "custom", "allowed_tools"] = "auto"
    allowed_tools: _AllowedTools = _AllowedTools()


class _Format(ApiBaseModel):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: JsonObject = Field(ANY_OBJECT, validation_alias=AliasPath("json_schema", "schema"))
    description: str = Field("", validation_alias=AliasPath("json_schema", "description"))


class ChatCompletionRequest(ApiRequest):
    FIELD_NAMES: ClassVar = {
        "max_tokens": ("max_completion_tokens", "max_tokens"),
        "num_sequences": ("n", "num_sequences"),
        "logprobs": ("top_logprobs",),
        "json_schema": ("response_format",),
        "must_call_tool": ("tool_choice",),
        "reasoning_budget": ("thinking_token_budget",),
        "template_variables": ("chat_template_kwargs",),
    }
    REFUSED_FIELDS: ClassVar = {
        "functions": "Give these as tools.",
        "function_call": "Use tool_choice.",
        "audio": "Replies are only text.",
        "moderation": "Replies are not moderated.",
    }

    messages: Annotated[Many[_Message], Field(min_length=1)]
    continue_final_message: bool = False
    add_generation_prompt: bool = True
    tools: Many[_Tool] = ()
    tool_choice: Annotated[_ToolChoice, STRING_AS_TYPE] = _ToolChoice()
    parallel_tool_calls: bool = True
    response_format: _Format = _Format()
    modalities: Many[Literal["text"]] = ()
    web_search_options: Json | None = None
    verbosity: Verbosity = "medium"
    logprobs: bool = False
    reasoning_effort: Effort | None = None
    thinking_token_budget: int | None = None
    chat_template_kwargs: JsonObject = Field(default_factory=dict)
    stream_options: StreamOptions = StreamOptions()

    def encoder(self, model: str) -> ChatEncoder:
        custom = {tool.name for tool in self.tools if tool.type == "custom"}
        return ChatEncoder(model, self.stream_options, custom)

    def _request_fields(self, translation: Translation) -> Json:
        if self.web_search_options is not None:
            raise ApiError(400, "The model cannot search the web.", "web_search_options")
        if not (self.add_generation_prompt or self.continue_final_message):
            message = "It can be off only with continue_final_message."
            raise ApiError(400, message, "add_generation_prompt")
        messages = answer_instructions(self.verbosity, self.response_format.description)
        for index, turn in enumerate(self.messages):
            is_latest = turn.role == "user" and index == len(self.messages) - 1
            reader = ContentReader(translation, f"messages.{index}.content", is_latest)
            messages.append(turn.to_message(reader))
        requested = self.response_format
        return {
            "messages": messages,
            "continue_final_message": self.continue_final_message,
            "json_schema": None if requested.type == "text" else requested.json_schema,
            **self._tool_fields(translation),
            **self._reasoning_fields(),
        }

    def _sampling_fields(self) -> Json:
        return ({"logprobs": 0} if self.logprobs else {}) | super()._sampling_fields()

    def _reasoning_fields(self) -> Json:
        variables, fields = dict(self.chat_template_kwargs), reasoning_fields(self.reasoning_effort)
        for name in ("thinking", "enable_thinking"):
            if isinstance(variables.get(name), bool):
                fields["thinking"] = variables.pop(name)
        if self.thinking_token_budget == 0:
            fields["thinking"] = False
        budget = self.thinking_token_budget or None
        return fields | {"reasoning_budget": budget, "template_variables": variables}

    def _tool_fields(self, translation: Translation) -> Json:
        choice = self.tool_choice
        mode, allowed = str(choice.type), None
        if choice.type == "allowed_tools":
            mode, allowed = choice.allowed_tools.mode, [t.name for t in choice.allowed_tools.tools]
        elif choice.name:
            mode, allowed = "required", [choice.name]
        is_parallel = self.parallel_tool_calls and not choice.name
        return tool_fields(list(self._tools(translation)), mode, allowed, is_parallel)

    def _tools(self, translation: Translation) -> Iterator[Tool]:
        for index, tool in enumerate(self.tools):
            if tool.type == "function":
                yield tool.function.to_tool()
            elif tool.type == "custom":
                given = tool.custom
                form = given.format.grammar.model_copy(update={"type": given.format.type})
                field = f"tools.{index}.custom"
                yield custom_tool(given.name, given.description, form, field, translation)
            else:
                skip_hosted_tool(tool.type, f"tools.{index}", translation)
