"""Commands for the menu-bar item's settings, for a Mac that is set up over SSH."""

import asyncio
from pathlib import Path
from typing import Annotated, Literal

import typer

app = typer.Typer()


@app.command()
def login(
    switch: Annotated[
        Literal["on", "off"] | None,
        typer.Argument(help="Leave it out to show the current setting."),
    ] = None,
    now: Annotated[bool, typer.Option("--now", hidden=True)] = False,  # what the login item runs
) -> None:
    """Show or set whether Thunderloom starts in the menu bar when you log in."""
    from thunderloom.cli import this_mac

    if now:
        this_mac.open_in_background()
    else:
        this_mac.start_at_login(None if switch is None else switch == "on")


@app.command()
def daemon(
    switch: Annotated[
        Literal["on", "off"] | None,
        typer.Argument(help="Leave it out to show the current setting."),
    ] = None,
) -> None:
    """Show or set whether macOS runs the agent from start-up, for a Mac with no screen.

    That needs no login and no Local Network permission. It asks for your password through sudo.
    """
    from thunderloom.cli import this_mac

    asyncio.run(this_mac.run_as_daemon(None if switch is None else switch == "on"))


@app.command()
def limit(
    size: Annotated[
        str | None, typer.Argument(help="A size such as 24GB, or none to remove the limit.")
    ] = None,
) -> None:
    """Show or set the most memory that models may use on this Mac."""
    from thunderloom.cli import this_mac

    asyncio.run(this_mac.limit_memory(size))


@app.command()
def cache(
    setting: Annotated[
        str | None,
        typer.Argument(help="A limit for each Mac, such as 50GB; off; or clear, to empty it."),
    ] = None,
) -> None:
    """Show, limit or empty the prefix cache on disk, on every Mac that is online."""
    from thunderloom.cli import this_mac

    asyncio.run(this_mac.prefix_cache(setting))


@app.command()
def install_command(
    folder: Annotated[
        Path | None, typer.Argument(show_default="/usr/local/bin", help="A folder on the PATH.")
    ] = None,
) -> None:
    """Link the thunderloom command into a folder, so that any terminal finds it."""
    from thunderloom.cli import this_mac

    this_mac.install_command(folder)
