"""Chats as files: the JSON that is exported and imported, and Markdown for reading."""

import json
import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from pydantic import Field, TypeAdapter, ValidationError

from thunderloom.domain.base import Frozen
from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.catalogue import model_title
from thunderloom.protocol.migrations import Document, chat_as_tree
from thunderloom_app.state.chat.chat import Chat, ChatSettings
from thunderloom_app.state.chat.turn import ROOT, ChatTurn

_FIX = "Choose a JSON file from Export Chat or Export All Chats."


class ChatArchive(Frozen):
    version: Literal[1] = 1
    chats: tuple[Chat, ...]
    presets: dict[str, ChatSettings] = Field(default_factory=dict)


def as_json(chat: Chat) -> str:
    """One chat. For scripts, `turns` lists the path shown, each with its other versions."""

    def fields(turn: ChatTurn) -> Document:
        return turn.model_dump(mode="json", exclude={"attachments"})

    turns = []
    for turn in chat.turns:
        versions = chat.versions(turn.parent)
        others = [fields(each) for each in versions if each is not turn]
        turns.append(fields(turn) | {"others": others, "position": versions.index(turn)})
    return json.dumps(chat.model_dump(mode="json") | {"turns": turns}, indent=2, ensure_ascii=False)


def read_archive(path: Path) -> ChatArchive:
    """Also reads one chat, which release 0.1.0 exported with `turns` alone."""
    try:
        document = TypeAdapter(Document).validate_json(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise _refusal(path, f"cannot be read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise _refusal(path, "is not UTF-8 text") from error
    except ValidationError as error:
        first = error.errors()[0]
        if first["type"] == "json_invalid":
            raise _refusal(path, f"is not whole JSON: {first['ctx']['error']}") from error
        document = {}
    if "chats" not in document and not {"id", "turns"} <= document.keys():
        raise _refusal(path, "is not an export of Thunderloom's chats")
    if isinstance(version := document.get("version"), int) and version > 1:
        cause = f"{path.name} was exported by a newer Thunderloom."
        raise ThunderloomError.of("input", cause, "Update Thunderloom.")
    try:
        if "chats" not in document:
            document = {"chats": [document if "all_turns" in document else chat_as_tree(document)]}
        archive = ChatArchive.model_validate(document)
    except ValidationError as error:
        field = ThunderloomError.invalid(error).problems[0].cause.rstrip(".")
        raise _refusal(path, f"is damaged at {field}") from error
    except (LookupError, TypeError, AttributeError) as error:
        raise _refusal(path, "is damaged: its turns cannot be read") from error
    if not all(map(_is_tree, archive.chats)):
        raise _refusal(path, "is damaged: a turn is repeated, or lacks the one before it")
    return archive


def at_rest(chat: Chat) -> Chat:
    """An imported chat starts no replies."""
    return chat.changed(all_turns=tuple(t.changed(is_pending=False) for t in chat.all_turns))


def merged_presets(
    own: dict[str, ChatSettings], imported: dict[str, ChatSettings]
) -> dict[str, ChatSettings]:
    """An imported preset replaces none: if its name is taken, it gets another."""
    presets = dict(own)
    for name, settings in imported.items():
        while presets.setdefault(name, settings) != settings:
            name += " (imported)"
    return presets


def as_markdown(chats: Iterable[Chat]) -> str:
    """The versions that are shown."""
    parts = []
    for chat in chats:
        parts.append(f"# {chat.title}")
        if chat.settings.system_prompt:
            parts += ["## System", chat.settings.system_prompt]
        for turn in chat.turns:
            speaker = "You" if turn.role == "user" else model_title(turn.model or "Assistant")
            parts += [f"## {speaker}", *(f"*Attached: {a.name}*" for a in turn.attachments)]
            parts += [textwrap.indent(turn.reasoning.strip(), "> ", lambda _: True), turn.text]
            if turn.is_cut_off:
                parts.append(f"*Cut off: {turn.error or turn.ending}*")
    return "\n\n".join(filter(None, parts)) + "\n"


def _is_tree(chat: Chat) -> bool:
    roles = {ROOT: ""}
    for turn in chat.all_turns:
        answers_nothing = turn.role == "assistant" and roles.get(turn.parent) != "user"
        if turn.id in roles or turn.parent not in roles or answers_nothing:
            return False
        roles[turn.id] = turn.role
    return chat.editing in roles


def _refusal(path: Path, what: str) -> ThunderloomError:
    return ThunderloomError.of("input", f"{path.name} {what}.", _FIX)
