"""`models download`, `update`, `pause`, `resume` and `cancel`."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing

from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from thunderloom.cli.models.stored import check_node, reference_among
from thunderloom.cli.output import note, notes, out, printable
from thunderloom.domain.inventory import Inventory, Transfer, TransferAction
from thunderloom.domain.model_copies import copies_by_model, describe_progress
from thunderloom.domain.plan import Plan
from thunderloom.domain.problem import ThunderloomError
from thunderloom.launch.connect import AgentConnection, connect
from thunderloom.protocol.client import Client
from thunderloom.protocol.home import Home

_DONE: dict[TransferAction, str] = {"pause": "Paused", "resume": "Resumed", "cancel": "Cancelled"}


async def download(model: str, nodes: Sequence[str], plan: Plan | None, wait: bool) -> None:
    async with connect(Home.default(), keep_running=not wait) as connection:
        client = connection.client
        ref = reference_among(model, copies_by_model(await client.library()))
        started = await client.download(ref, nodes, plan)
        if started and not wait:
            _say_started(ref)
            return
        inventory = await _await_transfers(connection, started, whole=plan is None)
    holding = copies_by_model(inventory).get(ref)
    out.print(printable("\n  ".join((ref, *map(str, holding.copies if holding else ())))))


async def update(model: str, wait: bool) -> None:
    async with connect(Home.default(), keep_running=not wait) as connection:
        client = connection.client
        ref = reference_among(model, copies_by_model(await client.library()))
        found = await client.update_model(ref)
        out.print(printable(str(found)))
        if found.transfers and not wait:
            _say_started(ref)
        elif found.revisions:
            await _await_transfers(connection, found.transfers, whole=True)
            is_running = (await client.status()).deployment_of(ref) is not None
            load = " `thunderloom apply` loads it in place of the running one." * is_running
            out.print(f"It is downloaded.{load}")


async def control_downloads(action: TransferAction, model: str | None, node: str | None) -> None:
    async with connect(Home.default(), keep_running=action == "resume") as connection:
        inventory = await connection.client.library()
        check_node(inventory, node)
        ref = model and reference_among(model, {each.source.ref for each in inventory.transfers})
        chosen = [
            t for t in inventory.transfers if ref in (None, t.source.ref) and node in (None, t.node)
        ]
        if ref and not chosen:
            fix = "`thunderloom models` lists the downloads."
            raise ThunderloomError.of("input", f"{ref} is not being downloaded.", fix)
        for transfer in chosen:
            await connection.client.control_transfer(transfer, action)
            out.print(printable(f"{_DONE[action]} {transfer.source.ref} on {transfer.node}."))
    if not chosen:
        out.print("Nothing is being downloaded.")


def _say_started(ref: str) -> None:
    out.print(printable(f"Downloading {ref}. `thunderloom models` shows its progress."))


async def _await_transfers(
    connection: AgentConnection, started: Sequence[Transfer], *, whole: bool
) -> Inventory:
    try:
        return await follow_transfers(connection.client, started, whole=whole)
    except asyncio.CancelledError:
        when = " when the agent next runs" if connection.temporary else ""
        note(f"The download continues{when}. `thunderloom models cancel` ends it.")
        raise


async def follow_transfers(
    client: Client, started: Sequence[Transfer], *, whole: bool
) -> Inventory:
    """Show progress until all have ended. Raises if one fails, is cancelled or loses its Mac."""
    keys, reported = {(each.node, each.id) for each in started}, set[str]()
    with Live(console=notes, transient=True) as live:
        async with aclosing(client.watch_library()) as inventories:
            async for inventory in inventories:
                left = [each for each in inventory.transfers if (each.node, each.id) in keys]
                if failures := [t.problem for t in left if t.state == "failed" and t.problem]:
                    raise ThunderloomError(*failures)
                for problem in {str(each.problem) for each in left if each.problem} - reported:
                    note(problem, style="yellow")
                    reported.add(problem)
                live.update(_bars(left))
                if not left:
                    break
    for transfer in started:
        _check_arrival(transfer, inventory, whole=whole)
    return inventory


def _check_arrival(transfer: Transfer, inventory: Inventory, *, whole: bool) -> None:
    """Check that the files arrived, since a finished transfer is unlisted however it ended."""
    shelf, name = inventory.of_node(transfer.node), transfer.source.name
    if shelf is None or not shelf.online:
        cause = f"{transfer.node} went offline while it fetched {name}."
        raise ThunderloomError.of("unreachable", cause, "The download resumes when it is back.")
    held = [model for model in shelf.models if model.source == transfer.source]
    if not any(m.whole if whole else m.held_bytes >= transfer.total_bytes for m in held):
        cause = f"The download of {name} to {transfer.node} was cancelled."
        raise ThunderloomError.of("stopped", cause, "Download it again to finish it.")


def _bars(transfers: Sequence[Transfer]) -> Table:
    table = Table.grid(padding=(0, 2))
    for each in transfers:
        bar = ProgressBar(total=1, completed=each.fraction, width=20)
        table.add_row(printable(each.node), bar, printable(", ".join(describe_progress(each))))
    return table
