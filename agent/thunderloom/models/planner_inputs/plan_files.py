"""Reads a plan from its one-line form, or from a plan file."""

import json

from thunderloom.domain.plan import AUTO, Plan
from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.pasted_paths import existing_path, strip_quotes

MAX_FILE_BYTES = 1 << 20

_FIX = "Give a file with a plan such as node1:0-9,node2:10-29, or the output of plan --json."


def read_plan(text_or_path: str) -> Plan | None:
    """Blocks. Returns None for `auto`."""
    if strip_quotes(text_or_path).casefold() == AUTO:
        return None
    path = existing_path(text_or_path)
    if path is None:
        if ":" not in text_or_path and {".", "/"} & set(text_or_path):
            raise _refusal(f"There is no plan file {text_or_path[:200]!r}.")
        return Plan.parse(text_or_path)
    try:
        with path.open("rb") as file:
            return parse_plan_file(file.read(MAX_FILE_BYTES + 1))
    except OSError as error:
        raise _refusal(f"The plan file {path} cannot be read: {error.strerror}.") from None
    except ThunderloomError as error:
        placed = (p.model_copy(update={"cause": f"In {path}: {p.cause}"}) for p in error.problems)
        raise ThunderloomError(*placed) from None


def parse_plan_file(content: bytes) -> Plan | None:
    if len(content) > MAX_FILE_BYTES:
        raise _refusal("The file is over 1 MB, which no plan needs.")
    try:
        text = content.decode("utf-8-sig").strip()
    except UnicodeDecodeError:
        fix = "Save it again with UTF-8 as its encoding."
        raise ThunderloomError.of("plan", "The file is not UTF-8 text.", fix) from None
    if text.startswith("{\\rtf"):
        fix = "In TextEdit, choose Format > Make Plain Text and save it again."
        raise ThunderloomError.of("plan", "The file is rich text.", fix)
    if text.startswith("{"):
        text = _plan_in_json(text)
    text = "\n".join(line for line in text.splitlines() if not line.lstrip().startswith("#"))
    return None if strip_quotes(text).casefold() == AUTO else Plan.parse(text)


def _plan_in_json(text: str) -> str:
    """The plan in a command's `--json` output. `plan --json` lists several, the best first."""
    try:
        loaded = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise _refusal(f"This is not valid JSON: {error}.") from None
    match loaded:
        case {"plan": str(plan)} | {"plans": [{"plan": str(plan)}, *_]}:
            return plan
    raise _refusal('The JSON has no "plan" that is a string.')


def _refusal(cause: str) -> ThunderloomError:
    return ThunderloomError.of("plan", cause, _FIX)
