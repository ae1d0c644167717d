"""The entry point: assembles the commands, opens the app by default, and sets the exit code."""

import asyncio
import os
import sys
from typing import Annotated

import typer
from pydantic import ValidationError

from thunderloom import __version__
from thunderloom.cli.commands import deployments, macs, models, performance, this_mac
from thunderloom.cli.commands.options import (
    LocalNodes,
)
from thunderloom.cli.output import FAULT, INTERRUPTED, USER_ERROR, note
from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.catalogue import STARTER_MODEL
from thunderloom.models.references import resolve_reference
from thunderloom.protocol.home import Home

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
for commands in (deployments, models, performance, macs, this_mac):
    app.add_typer(commands.app)


def main() -> None:
    try:
        app(prog_name="thunderloom")
    except ValidationError as error:
        _fail(ThunderloomError.invalid(error))
    except ThunderloomError as error:
        _fail(error)
    except OSError as error:
        _fail(ThunderloomError.unexpected(error))
    except asyncio.CancelledError:
        sys.exit(INTERRUPTED)


def _fail(error: ThunderloomError) -> None:
    for problem in error.problems:
        note(f"Error: {problem}", style="red")
    sys.exit(FAULT if error.is_fault else USER_ERROR)


@app.callback(invoke_without_command=True)
def window(
    context: typer.Context,
    local_nodes: LocalNodes = 0,
    model: Annotated[str | None, typer.Option(help="Deploy this model when the app opens.")] = None,
    background: Annotated[
        bool, typer.Option("--background", help="Show only the menu-bar item, without the window.")
    ] = False,
    version: Annotated[bool, typer.Option("--version", help="Print the version and exit.")] = False,
) -> None:
    """Run one large language model across several Macs.

    With no command, open the app. With no display, chat in the terminal instead.
    """
    if version:
        print(__version__)
        raise typer.Exit
    if context.invoked_subcommand:
        if local_nodes or model or background:
            raise typer.BadParameter(f"Put options after `{context.invoked_subcommand}`.")
        return

    reference = resolve_reference(model) if model else None
    if _has_display():
        from thunderloom.cli.window import open_window

        raise typer.Exit(open_window(Home.default(), local_nodes, reference, background))
    if background:
        fix = "To run without one, use `thunderloom agent --background`."
        raise ThunderloomError.of("input", "There is no display for a menu-bar item.", fix)
    note("There is no display, so the chat opens in the terminal.")
    deployments.run(reference or STARTER_MODEL, local_nodes=local_nodes)


def _has_display() -> bool:
    if sys.platform == "darwin":
        return "SSH_CONNECTION" not in os.environ
    return any(os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"))
