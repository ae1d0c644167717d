"""Tools that a vendor defines and the client runs. Only the vendor's own models know them."""

from thunderloom.api.dialects.tools import object_schema
from thunderloom.domain.request import Tool

_STRING, _INTEGER = {"type": "string"}, {"type": "integer"}
_STRINGS = {"type": "array", "items": _STRING}
_EDITS = {
    "file_text": _STRING | {"description": "For create: the whole file."},
    "old_str": _STRING | {"description": "For str_replace: text that occurs exactly once."},
    "new_str": _STRING | {"description": "For str_replace: its replacement."},
    "insert_line": _INTEGER | {"description": "For insert: the line to insert after, or 0."},
    "insert_text": _STRING | {"description": "For insert: the new lines."},
    "view_range": {"type": "array", "items": _INTEGER, "description": "For view: first, last."},
}
_EDIT_COMMANDS = ["view", "create", "str_replace", "insert"]


def _one_of(values: list[str]) -> dict[str, object]:
    return _STRING | {"enum": values}


# By the start of their `type`, which ends with a date.
ANTHROPIC_TOOLS = {
    "bash_": Tool(
        name="bash",
        description="Run a command in a shell that keeps its state, or restart the shell.",
        parameters=object_schema(
            ("command", "restart"), command=_STRING, restart={"type": "boolean"}
        ),
    ),
    "text_editor_": Tool(
        name="str_replace_based_edit_tool",
        description="View a file or a folder, or create or edit a file.",
        parameters=object_schema(
            [*_EDITS], command=_one_of(_EDIT_COMMANDS), path=_STRING, **_EDITS
        ),
    ),
    "memory_": Tool(
        name="memory",
        description="Keep notes between conversations, as files under /memories.",
        parameters=object_schema(
            ["path", "old_path", "new_path", *_EDITS],
            command=_one_of([*_EDIT_COMMANDS, "delete", "rename"]),
            **dict.fromkeys(("path", "old_path", "new_path"), _STRING),
            **_EDITS,
        ),
    ),
}

# By their `type`. They are strict, because a call becomes an item of a fixed shape.
OPENAI_TOOLS = {
    "shell": Tool(
        name="shell",
        description="Run shell commands, one after another.",
        parameters=object_schema(["timeout_ms"], commands=_STRINGS, timeout_ms=_INTEGER),
        strict=True,
    ),
    "local_shell": Tool(
        name="local_shell",
        description="Run a program. The command is the program's name and its arguments.",
        parameters=object_schema(
            ["working_directory", "timeout_ms"],
            command=_STRINGS,
            working_directory=_STRING,
            timeout_ms=_INTEGER,
        ),
        strict=True,
    ),
    "apply_patch": Tool(
        name="apply_patch",
        description=(
            "Create, update or delete a file. In the diff, each hunk starts with a line of @@, and "
            "each other line with +, - or a space. A new file has only + lines."
        ),
        parameters=object_schema(
            type=_one_of(["create_file", "update_file", "delete_file"]), path=_STRING, diff=_STRING
        ),
        strict=True,
    ),
}
# The field of a call's item that holds its arguments, and what that must have beside them.
OPENAI_ACTIONS: dict[str, tuple[str, dict[str, object]]] = {
    "shell": ("action", {"timeout_ms": None, "max_output_length": None}),
    "local_shell": ("action", {"type": "exec", "env": {}}),
    "apply_patch": ("operation", {}),
}
