"""`login`, `daemon`, `limit`, `cache` and `install-command`."""

import os
from pathlib import Path

from thunderloom.cli.output import note, out, printable
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.units import format_bytes, parse_bytes
from thunderloom.launch.app_command import app_command
from thunderloom.launch.command_link import CommandLink
from thunderloom.launch.connect import connect
from thunderloom.launch.launch_daemon import LaunchDaemon
from thunderloom.launch.login_item import this_login_item
from thunderloom.protocol.bundle import Bundle
from thunderloom.protocol.home import Home


def start_at_login(wanted: bool | None) -> None:
    item = this_login_item()
    if wanted is not None:
        (item.turn_on if wanted else item.turn_off)()
    state = item.read()
    out.print(f"Thunderloom {'starts' if state.is_on else 'does not start'} at login.")
    if state.is_on:
        note(state.advice)


def open_in_background() -> None:
    command = app_command(Bundle.running(), background=True)
    os.execv(command[0], command)


async def run_as_daemon(wanted: bool | None) -> None:
    daemon = LaunchDaemon.on_this_mac(Home.default())
    if wanted:
        await daemon.turn_on()
    elif wanted is not None:
        daemon.turn_off()
    out.print(f"The agent {'runs' if daemon.is_on else 'does not run'} from start-up.")
    if wanted:
        note("`thunderloom code` prints its pairing code.")


async def limit_memory(size: str | None) -> None:
    limit = None if size is None or size.strip().lower() == "none" else parse_bytes(size)
    async with connect(Home.default()) as connection:
        client = connection.client
        own = (await client.status()).this_mac
        if size is not None:
            limited = own.settings.model_copy(update={"memory_limit_bytes": limit})
            await client.configure(own.name, limited)
            own = (await client.status()).this_mac
    limit, usable = own.settings.memory_limit_bytes, format_bytes(own.usable_bytes or 0)
    if limit is None:
        out.print(f"{own.name} has no limit. Models may take {usable}.")
    else:
        ceiling = "" if limit == own.usable_bytes else f" It can give only {usable}."
        out.print(f"Models may take {format_bytes(limit)} on {own.name}.{ceiling}")


async def prefix_cache(setting: str | None) -> None:
    word = (setting or "").strip().lower()
    limit = None if setting is None or word == "clear" else 0 if word == "off" else _limit(setting)
    async with connect(Home.default()) as connection:
        client = connection.client
        uses = await client.prefix_cache(limit, clear=word == "clear")
        offline = [node.name for node in (await client.status()).nodes if not node.online]
    for use in uses:
        out.print(printable(f"Prefix cache on {use.node}: {use}"))
    if offline and setting:
        note(f"Not changed, being offline: {', '.join(offline)}.")


def _limit(setting: str) -> int:
    try:
        return parse_bytes(setting)
    except ThunderloomError as error:
        fix = "Give a size such as 50GB, or off, or clear."
        raise ThunderloomError.of("input", error.problems[0].cause, fix) from None


def install_command(folder: Path | None) -> None:
    link = CommandLink.in_folder(folder)
    link.install()
    out.print(printable(f"Installed {link.path}."))
    if link.path.parent not in map(Path, os.get_exec_path()):
        note(f"Add {link.path.parent} to your PATH to use it by name.")
