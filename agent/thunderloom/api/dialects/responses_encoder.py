"""Encodes a reply for OpenAI's Responses API: output items, each opened, filled and closed."""

import time
from collections.abc import Mapping
from itertools import count

from thunderloom.api.dialects.client_tools import OPENAI_ACTIONS
from thunderloom.api.dialects.encoder import Frames, ReplyEncoder, frame, new_id
from thunderloom.api.dialects.openai import custom_input, describe_logprob
from thunderloom.api.dialects.responses_tools import ToolReference
from thunderloom.api.errors import ApiError, Json
from thunderloom.domain.request import Finished, Prefill, Token, ToolCall, ToolCallDelta


class ResponsesEncoder(ReplyEncoder):
    def __init__(self, model: str, echo: Json, tools: Mapping[str, ToolReference]) -> None:
        """`tools` maps the name that the model knows to the client's tool."""
        super().__init__()
        self._tools = tools
        self._numbers = count()
        self._announced = False
        self._output: list[Json] = []
        self._part: Json | None = None  # the text or reasoning that is being written
        self._unsent_logprobs: list[Json] = []
        self._reasoning_tokens = 0
        self._response = echo | {
            "id": new_id("resp_"),
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
            "status": "in_progress",
            "output": self._output,
            "store": False,
            "error": None,
            "incomplete_details": None,
        }

    def end(self) -> Frames:
        yield self._event(f"response.{self._response['status']}", response=self._response)

    def body(self) -> Json:
        return self._response

    def keep_alive(self) -> Frames:
        """Send a real event, since an SSE comment does not reset Codex's idle timer."""
        yield from self._announce()
        yield self._event("response.in_progress", response=self._response | {"output": []})

    def fail(self, error: ApiError) -> Frames:
        """OpenAI's clients raise on `error`, and Codex reads only `response.failed`."""
        details = error.for_openai()["error"]
        details["code"] = details["code"] or (
            "server_error" if error.is_server_error else "invalid_prompt"
        )
        reported = {name: details[name] for name in ("code", "message")}
        self._response |= {"status": "failed", "error": reported}
        yield from self._announce()
        yield self._event("error", **details, error=details)
        yield from self.end()

    def _begin(self, prefill: Prefill | None) -> Frames:
        return self.keep_alive()

    def _token(self, token: Token) -> Frames:
        if token.reasoning:
            self._reasoning_tokens += 1
            self._unsent_logprobs = []
            yield from self._write("reasoning_text", token.reasoning)
        if token.logprob and (token.text or not token.reasoning):
            self._unsent_logprobs.append(describe_logprob(token.logprob))
        if token.text:
            yield from self._write("output_text", token.text)
        if token.call_deltas:
            self._unsent_logprobs = []

    def _finish(self, finished: Finished) -> Frames:
        result = finished.result
        status = "incomplete" if result.finish_reason == "max_tokens" else "completed"
        if not self._output:
            yield from self._open_part("output_text")
        yield from self._close_part(status)
        if self._output[-1]["status"] == "in_progress":  # clients run a call once it is "done"
            self._output[-1]["status"] = "incomplete"
        cached = {"cached_tokens": result.cached_tokens, "cache_write_tokens": 0}
        self._response["status"] = status
        self._response["usage"] = {
            "input_tokens": result.prompt_tokens,
            "input_tokens_details": cached,
            "output_tokens": result.completion_tokens,
            "output_tokens_details": {"reasoning_tokens": self._reasoning_tokens},
            "total_tokens": result.prompt_tokens + result.completion_tokens,
        }
        if status == "incomplete":
            self._response["incomplete_details"] = {"reason": "max_output_tokens"}

    def _announce(self) -> Frames:
        if not self._announced:
            self._announced = True
            yield self._event("response.created", response=self._response)

    def _write(self, kind: str, text: str) -> Frames:
        if self._part is None or self._part["type"] != kind:
            yield from self._open_part(kind)
        part = self._output[-1]["content"][0]
        part["text"] += text
        delta: Json = {"delta": text}
        if "logprobs" in part:
            delta["logprobs"], self._unsent_logprobs = self._unsent_logprobs, []
            part["logprobs"] += delta["logprobs"]
        yield self._item_event(f"response.{kind}.delta", content_index=0, **delta)

    def _open_part(self, kind: str) -> Frames:
        part: Json = {"type": kind, "text": ""}
        if kind == "reasoning_text":
            yield from self._open_item("rs_", type="reasoning", summary=[], content=[])
        else:
            part |= {"annotations": [], "logprobs": []}
            yield from self._open_item("msg_", type="message", role="assistant", content=[])
        self._part = part
        self._output[-1]["content"].append(part)
        yield self._item_event("response.content_part.added", content_index=0, part=part)

    def _close_part(self, status: str = "completed") -> Frames:
        part, self._part = self._part, None
        if part:
            whole = {name: part[name] for name in ("text", "logprobs") if name in part}
            yield self._item_event(f"response.{part['type']}.done", content_index=0, **whole)
            yield self._item_event("response.content_part.done", content_index=0, part=part)
            yield self._close_item(status)

    def _begin_call(self, call: ToolCallDelta) -> Frames:
        tool = self._tool(call.name)
        fields = {"call_id": call.id, "name": tool.name}
        fields |= {"namespace": tool.namespace} if tool.namespace else {}
        if tool.type == "function":
            yield from self._open_item("fc_", type="function_call", arguments="", **fields)
        elif tool.type == "custom":
            yield from self._open_item("ctc_", type="custom_tool_call", input="", **fields)

    def _add_arguments(self, call: ToolCallDelta) -> Frames:
        kind, arguments = self._tool(call.name).type, self._arguments[call.id]
        if kind == "function":
            self._output[-1]["arguments"] = arguments
            yield self._item_event("response.function_call_arguments.delta", delta=call.arguments)
        elif kind == "custom" and (
            piece := custom_input(arguments)[len(self._output[-1]["input"]) :]
        ):
            self._output[-1]["input"] += piece
            yield self._item_event("response.custom_tool_call_input.delta", delta=piece)

    def _end_call(self, call: ToolCall) -> Frames:
        tool = self._tool(call.name)
        if tool.type == "function":
            whole = {"name": tool.name, "arguments": self._arguments[call.id]}
            yield self._item_event("response.function_call_arguments.done", **whole)
        elif tool.type == "custom":
            text = self._output[-1]["input"]
            yield self._item_event("response.custom_tool_call_input.done", input=text)
        else:
            field, fixed = OPENAI_ACTIONS[tool.type]
            fields = {field: fixed | call.arguments, "environment": None, "call_id": call.id}
            yield from self._open_item("tc_", type=f"{tool.type}_call", **fields)
        yield self._close_item("completed")

    def _tool(self, name: str) -> ToolReference:
        return self._tools.get(name) or ToolReference(type="function", name=name)

    def _open_item(self, id_prefix: str, **fields: object) -> Frames:
        yield from self._close_part()
        self._output.append({"id": new_id(id_prefix), "status": "in_progress"} | fields)
        yield self._item_event("response.output_item.added", item=self._output[-1])

    def _close_item(self, status: str) -> bytes:
        self._output[-1]["status"] = status
        return self._item_event("response.output_item.done", item=self._output[-1])

    def _item_event(self, kind: str, **fields: object) -> bytes:
        index = len(self._output) - 1
        return self._event(kind, output_index=index, item_id=self._output[index]["id"], **fields)

    def _event(self, kind: str, **fields: object) -> bytes:
        return frame(fields | {"type": kind, "sequence_number": next(self._numbers)})
