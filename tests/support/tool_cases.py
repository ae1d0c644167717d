"""A tool with every kind of parameter, and values that parsers are known to damage."""

from thunderloom.domain.request import Tool

NULL = {"type": "null"}
AWKWARD = {
    "code": "    if a < b && c:\n\t\tprint(\"é\\\\n\", '</x>')  \n\n",
    "count": 1234567890123456789,
    "edits": [{"new": " [1] ", "old": "null"}, {"new": "{}", "old": ""}],
    "flag": False,
    "limit": 25,
    "none": None,
    "ratio": 1e-07,
    "version": "3.10",
    "word": "True",
}
_EDIT = {
    "type": "object",
    "properties": {"new": {"type": "string"}, "old": {"type": "string"}},
    "required": ["new", "old"],
    "additionalProperties": False,
}
_PROPERTIES = {
    "code": {"type": "string"},
    "count": {"type": "integer"},
    "edits": {"type": "array", "items": {"$ref": "#/$defs/Edit"}},
    "flag": {"type": ["boolean", "null"]},
    "limit": {"anyOf": [{"type": "integer"}, NULL]},
    "none": {"anyOf": [{"type": "integer"}, NULL]},
    "ratio": {"type": "number"},
    "version": {"type": ["string", "null"]},
    "word": {"type": "string", "enum": ["True", "False"]},
}
EDIT = Tool(
    name="edit",
    description="Edit a file.",
    parameters={
        "type": "object",
        "properties": _PROPERTIES,
        "required": list(_PROPERTIES),
        "additionalProperties": False,
        "$defs": {"Edit": _EDIT},
    },
)
CLOCK = Tool(name="edit_time", parameters={"type": "object", "properties": {}})
TOOLS = (EDIT, CLOCK)
CALLS = [(EDIT.name, AWKWARD), (CLOCK.name, {})]
