"""Checks replies against OpenAI's published schema, where THUNDERLOOM_REAL_FILES has it."""

import json
from functools import cache

from jsonschema import Draft202012Validator

from tests.api.clients import CHAT, RESPONSES
from tests.support.real_files import real_files

_NAMES = {
    CHAT: ("CreateChatCompletionResponse", "CreateChatCompletionStreamResponse"),
    RESPONSES: ("Response", "ResponseStreamEvent"),
}


def check_published_schema(path, reply):
    """`reply` is the official client's object, or its list of events. Those are already typed."""
    is_stream = isinstance(reply, list)
    if path in _NAMES and (validator := _validator(_NAMES[path][is_stream])):
        distinct = (
            {(getattr(e, "type", ""), len(str(e)) // 8): e for e in reply}
            if is_stream
            else {0: reply}
        )
        for item in distinct.values():
            validator.validate(item.to_dict(mode="json"))


@cache
def _validator(name):
    for path in real_files("openai-openapi.json"):
        components = json.loads(path.read_bytes(), object_hook=_with_null)["components"]
        return Draft202012Validator(
            {"$ref": f"#/components/schemas/{name}", "components": components}
        )
    return None


def _with_null(schema):
    """The file still uses OpenAPI 3.0's `nullable` in places."""
    return {"anyOf": [schema, {"type": "null"}]} if schema.get("nullable") is True else schema
