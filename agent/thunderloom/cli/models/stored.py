"""`models list`, `delete`, `prune`, `token` and `store`."""

import json
import sys
from collections.abc import Collection, Sequence
from getpass import getpass
from pathlib import Path

from thunderloom.cli.output import note, out, printable, show_table
from thunderloom.cli.terminal import read_line
from thunderloom.domain.inventory import LOCATION_TITLES, Inventory, NodeInventory
from thunderloom.domain.model import ModelSource
from thunderloom.domain.model_copies import (
    ModelCopies,
    copies_by_model,
    describe_progress,
    freed_by,
)
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.domain.units import format_bytes
from thunderloom.launch.connect import connect
from thunderloom.models.references import resolve_reference
from thunderloom.planner.validation import unknown_node
from thunderloom.protocol.home import Home

_LONGEST_TOKEN = 2048  # more than the agent accepts, so that a longer one is refused and not cut


async def show_models(as_json: bool) -> None:
    async with connect(Home.default()) as connection:
        inventory, status = await connection.client.library(), await connection.client.status()
    if as_json:
        print(inventory.model_dump_json(indent=2))
        return
    rows = [
        (
            ref,
            copy.node,
            copy.extent,
            format_bytes(copy.model.held_bytes),
            LOCATION_TITLES[copy.model.place],
        )
        for ref, holding in copies_by_model(inventory).items()
        for copy in holding.copies
    ]
    show_table(("Model", "Mac", "Held", "Size", "In"), rows)
    under_way = (
        (t.source.ref, t.node, ", ".join(describe_progress(t))) for t in inventory.transfers
    )
    show_table(("Download", "To", "Progress"), under_way)
    if not (rows or inventory.transfers):
        note("No Mac has a model yet. `thunderloom models catalogue` lists some.")
    _warn(inventory, status)


async def delete(model: str, node: str | None, yes: bool) -> None:
    async with connect(Home.default()) as connection:
        inventory = await connection.client.library()
        check_node(inventory, node)
        held = copies_by_model(inventory)
        ref = reference_among(model, held)
        copies = [c for c in held.get(ref, ModelCopies(ref, ())).copies if node in (None, c.node)]
        ours = [copy for copy in copies if copy.model.place == "store"]
        away = [
            each.node for each in inventory.shelves if not each.online and node in (None, each.node)
        ]
        if not (ours or away):
            cause = f"{ref} is not in Thunderloom's store on {node or 'any Mac'}."
            folders = ", ".join(f"{copy.model.folder} on {copy.node}" for copy in copies)
            fix = f"Other folders are never changed: {folders}." if copies else "Check its name."
            raise ThunderloomError.of("input", cause, fix)
        if not yes:
            note("\n".join(map(str, ours)))
            await _confirm(f"Delete {ref}?")
        freed = await connection.client.delete_model(ref, node)
    out.print(printable(f"Deleted {ref}, which freed {format_bytes(freed)}."))
    for name in away:
        out.print(printable(f"{name} is offline, and deletes any copy when it returns."))


async def prune(dry_run: bool, yes: bool) -> None:
    async with connect(Home.default()) as connection:
        if not (unused := await connection.client.unused_files()):
            out.print("Nothing is unused.")
            return
        rows = (
            (each.source.ref, each.node, each.reason, format_bytes(each.size_bytes))
            for each in unused
        )
        show_table(("Model", "Mac", "Unused", "Size"), rows)
        if dry_run:
            out.print(f"Pruning would free {freed_by(unused)}.")
            return
        if not yes:
            await _confirm(f"Delete these, to free {freed_by(unused)}?")
        out.print(f"Pruning freed {freed_by(await connection.client.prune(unused))}.")


def read_token() -> str:
    """Read the token from the keyboard or a pipe. An argument would show in history and `ps`."""
    typed = getpass("Token: ") if sys.stdin.isatty() else sys.stdin.readline(_LONGEST_TOKEN)
    if not typed.strip():
        fix = "Make a read token at huggingface.co/settings/tokens, and paste or pipe it in."
        raise ThunderloomError.of("input", "No token was given.", fix)
    return typed.strip()


async def set_token(token: str | None) -> None:
    async with connect(Home.default()) as connection:
        await connection.client.set_hub_token(token)
    out.print("The token is saved on this Mac." if token else "The token is removed.")


async def configure_store(
    folder: str | None, reset: bool, keep_whole: bool | None, node: str | None, as_json: bool
) -> None:
    async with connect(Home.default()) as connection:
        client = connection.client
        check_node(await client.library(), node)
        if folder or reset:
            here = (await client.status()).this_mac.name
            if folder and node in (None, here):
                folder = _absolute(folder)
            note("Moving the store…")
            await client.move_store(node or here, folder)
        if keep_whole is not None:
            await client.keep_whole(keep_whole, node)
        inventory, status = await client.library(), await client.status()
    if as_json:
        shelves = [each.model_dump(exclude={"models", "transfers"}) for each in inventory.shelves]
        print(json.dumps({"shelves": shelves}, indent=2))
        return
    show_table(
        ("Mac", "Used", "Free", "Keeps copies", "Folder"), map(_store_row, inventory.shelves)
    )
    _warn(inventory, status)


def reference_among(model: str, known: Collection[str]) -> str:
    """Match a known model by reference or short name, even if it is a folder on another Mac."""
    named = [ref for ref in known if model.strip() in (ref, ModelSource(ref=ref).name)]
    if len(named) > 1:
        raise ThunderloomError.of("input", f"{model} is ambiguous.", f"Use {' or '.join(named)}.")
    return named[0] if named else resolve_reference(model)


def check_node(inventory: Inventory, node: str | None) -> None:
    if node is not None and inventory.of_node(node) is None:
        raise ThunderloomError(unknown_node(node, [shelf.node for shelf in inventory.shelves]))


def _absolute(folder: str) -> str:
    """Make a path absolute. The agent can expand `~`, but has a different working directory."""
    return folder if folder.startswith("~") else str(Path(folder).absolute())


async def _confirm(question: str) -> None:
    answer = await read_line(printable(f"{question} [y/N] "))
    if (answer or "").strip().casefold() not in ("y", "yes"):
        raise ThunderloomError.of("input", "Nothing was deleted.", "Answer y, or give --yes.")


def _store_row(shelf: NodeInventory) -> Sequence[str]:
    if not shelf.online:
        return shelf.node, "?", "?", "?", "offline"
    free = "?" if shelf.free_bytes is None else format_bytes(shelf.free_bytes)
    keeps = "yes" if shelf.keeps_whole else "no"
    return shelf.node, format_bytes(shelf.used_bytes), free, keeps, shelf.folder or "?"


def _warn(inventory: Inventory, status: Status) -> None:
    for warning in status.storage_warnings:
        note(f"Warning: {warning}", style="yellow")
    for shelf in inventory.shelves:
        if not shelf.online:
            note(f"{shelf.node} is offline, so its models are not listed.")
        for problem in filter(None, (shelf.problem, *(each.problem for each in shelf.transfers))):
            note(f"Warning: {problem}", style="yellow")
