"""Generates the tables of commands and flags in docs/reference/cli.md from the Typer app.

Run it as `python -m tests.support.cli_reference`. It rewrites only the text between the page's
`<!-- generated: NAME -->` and `<!-- end -->` markers.
"""

import re
from collections import defaultdict
from enum import EnumType
from pathlib import Path
from typing import Literal, get_args, get_origin

from typer.main import get_command

from thunderloom.cli.main import app

PAGE = Path(__file__).parents[2] / "docs/reference/cli.md"
_BLOCK = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
_SHARED_FROM = 3  # a flag that this many commands take is listed once, not under each


def regenerate(page):
    commands = dict(_walk(get_command(app), "thunderloom"))
    blocks = {"commands": _command_table(commands), "flags": _flag_sections(commands)}
    return _BLOCK.sub(lambda block: f"{block[1]}\n{blocks[block[2]]}\n\n{block[3]}", page)


def _walk(command, name):
    yield name, command
    for word, child in getattr(command, "commands", {}).items():
        if not child.hidden:
            yield from _walk(child, f"{name} {word}".removeprefix("thunderloom "))


def _parameters(command, kind):
    return [item for item in command.params if item.param_type_name == kind and not item.hidden]


def _command_table(commands):
    rows = []
    for name, command in commands.items():
        usage, meaning = [name], [command.help]
        for argument in _parameters(command, "argument"):
            word = argument.name.upper()
            usage.append(word if argument.required else f"[{word}]")
            meaning.append(f"<br>`{word}`: {_meaning(argument)}")
        rows.append((f"`{' '.join(usage)}`", "".join(meaning)))
    return _table(("Command", "Meaning"), rows)


def _flag_sections(commands):
    takers = defaultdict(list)
    for name, command in commands.items():
        for flag in _parameters(command, "option"):
            spelling = ", ".join(f"`{word}`" for word in (*flag.opts, *flag.secondary_opts))
            takers[flag.rich_help_panel, spelling, _meaning(flag)].append(f"`{name}`")

    shared = defaultdict(list)
    own = {f"`{name}`": [] for name in commands}
    for (panel, spelling, meaning), names in takers.items():
        if panel or len(names) >= _SHARED_FROM:
            shared[panel or "Shared"].append((spelling, ", ".join(names), meaning))
        else:
            for name in names:
                own[name].append((spelling, meaning))

    return "\n\n".join(
        [
            f"### {title} flags\n\n{_table(('Flag', 'Commands', 'Meaning'), rows)}"
            for title, rows in shared.items()
        ]
        + [
            f"### Flags of {name}\n\n{_table(('Flag', 'Meaning'), rows)}"
            for name, rows in own.items()
            if rows
        ]
    )


def _meaning(parameter):
    """The help text, followed by the choices, range and default that Typer knows."""
    sentences = [parameter.help]
    choices = _choices(parameter.type_descriptor.annotation)
    if not all(word in parameter.help for word in choices):
        sentences.append(f"Choices: {', '.join(f'`{word}`' for word in choices)}.")
    if parameter.min is not None:
        upper = "or more" if parameter.max is None else f"to {parameter.max}"
        sentences.append(f"Range: {parameter.min} {upper}.")
    if isinstance(parameter.show_default, str):
        sentences.append(f"Default: {parameter.show_default}.")
    elif isinstance(parameter.default, bool):
        if parameter.secondary_opts:
            sentences.append(f"Default: {'on' if parameter.default else 'off'}.")
    elif parameter.default is not None:
        sentences.append(f"Default: `{parameter.default}`.")
    return " ".join(sentences)


def _choices(annotation):
    if isinstance(annotation, EnumType):
        return [member.value for member in annotation]
    return get_args(annotation) if get_origin(annotation) is Literal else ()


def _table(headings, rows):
    def line(cells):
        return (
            "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in cells) + " |"
        )

    return "\n".join([line(headings), "|---" * len(headings) + "|", *map(line, rows)])


if __name__ == "__main__":
    PAGE.write_text(regenerate(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
