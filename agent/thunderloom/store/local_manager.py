"""Managing this Mac's model store: listing it, deleting models, moving it, and its settings."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress

from thunderloom.domain.inventory import NodeInventory, StoredModel
from thunderloom.domain.model import ModelSource
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.models.hub.token_storage import HubToken
from thunderloom.models.local.copies import LocalCopy
from thunderloom.models.local.move_store import move_store, store_folder_in
from thunderloom.models.local.store import LocalStore, explain_disk_errors
from thunderloom.models.local.store_entry import StoreEntry
from thunderloom.node.changes import ChangeNotifier
from thunderloom.protocol.model_store import (
    DeleteFiles,
    DeleteModel,
    KeepWhole,
    MoveStore,
    SetToken,
)
from thunderloom.store.transfer_manager import TransferManager

_MIN_INTERVAL_S, _RESCAN_S = 0.2, 2.0


class LocalStoreManager:
    def __init__(
        self,
        store: LocalStore,
        token: HubToken,
        transfers: TransferManager,
        status: Callable[[], Status],
        changes: ChangeNotifier,
    ) -> None:
        self._store = store
        self._token = token
        self._transfers = transfers
        self._status = status
        self._changes = changes
        self._moving: float | None = None

    def in_use(self) -> set[str]:
        """The models that a worker on this Mac reads, or may read."""
        status = self._status()
        own = status.this_mac
        models = {
            ref
            for deployment in status.deployments
            if deployment.id in own.reserved_bytes
            or (deployment.state != "failed" and own.name in deployment.plan.nodes)
            for ref in (deployment.model, *(source.ref for source in deployment.sources))
        }
        models |= {worker.model for worker in own.embedding_workers}
        waiting = (job.order for job in self._transfers.jobs if job.order.purpose == "deployment")
        return models | {order.source.ref for order in waiting}

    async def watch(self) -> AsyncGenerator[NodeInventory, None]:
        """Yield each change.

        It also rescans regularly, since other programs and disks change what is here.
        """
        last = None
        while True:
            changed = asyncio.create_task(self._await_change())
            try:
                name = self._status().this_mac.name
                transfers = tuple(job.describe(name) for job in self._transfers.jobs)
                inventory = await asyncio.to_thread(self._scan, name, self.in_use())
                inventory = inventory.model_copy(update={"transfers": transfers})
                if inventory != last:
                    yield (last := inventory)
                await asyncio.sleep(_MIN_INTERVAL_S)
                await changed
            finally:
                changed.cancel()

    async def delete(self, message: DeleteModel) -> int:
        def matches(revision: str | None) -> bool:
            return message.revision in (None, revision)

        await asyncio.to_thread(
            self._store.prefix_folder.forget_model, message.ref, message.revision
        )
        entries = await asyncio.to_thread(self._store.entries, message.ref)
        entries = [entry for entry in entries if matches(entry.manifest.source.revision)]
        if before_s := message.stored_before_s:
            entries = [entry for entry in entries if entry.stored_s < before_s]
            if not entries:
                return 0
        if entries:
            self._require_idle({message.ref})
        freed_bytes = await asyncio.to_thread(_present_bytes, entries)
        for job in self._transfers.jobs:
            if job.order.source.ref == message.ref and matches(job.order.source.revision):
                await self._transfers.cancel(job)
        await asyncio.to_thread(_delete, entries)
        self._changes.notify()
        return freed_bytes

    async def delete_files(self, message: DeleteFiles) -> int | None:
        """Delete files that were found unused, unless something may have come to need them."""
        entry = await asyncio.to_thread(self._own_entry, message.source)
        if entry is None:
            return None
        files = [file for file in entry.manifest.files if file.name in message.names]
        freed_bytes = await asyncio.to_thread(entry.unshared_bytes, files)
        if message.is_preview:
            return freed_bytes
        self._require_idle(set())
        epochs = {(each.id, each.epoch) for each in self._status().deployments if each.is_live}
        is_fetching = any(job.order.source == message.source for job in self._transfers.jobs)
        if is_fetching or not epochs <= message.epochs:
            cause = "A deployment or a transfer has just started."
            raise ThunderloomError.of("busy", cause, "Prune again once it is done.")
        cause = "The model store is being pruned."
        self._transfers.blocked_by = ThunderloomError.of("busy", cause, "Try again.")
        try:
            with explain_disk_errors(entry.folder):
                await asyncio.to_thread(entry.delete_files, files)
        finally:
            self._transfers.blocked_by = None
            self._changes.notify()
        return freed_bytes

    async def move(self, message: MoveStore) -> None:
        """Move the store to another folder. The move continues if the caller disconnects."""
        chosen = message.folder
        folder = (
            None
            if chosen is None
            else await asyncio.to_thread(store_folder_in, chosen, message.node)
        )
        entries = await asyncio.to_thread(self._store.entries)
        self._require_idle({entry.manifest.source.ref for entry in entries})
        if any(job.state in ("running", "waiting") for job in self._transfers.jobs):
            cause = "The store cannot move while transfers are running."
            raise ThunderloomError.of("input", cause, "Pause the transfers, or wait for them.")

        def set_progress(fraction: float) -> None:
            self._moving = fraction

        def end(_: object) -> None:
            self._moving = self._transfers.blocked_by = None
            self._changes.notify()

        cause = "The model store is being moved."
        self._transfers.blocked_by = ThunderloomError.of("busy", cause, "Wait until it is done.")
        set_progress(0.0)
        self._changes.notify()
        moving = asyncio.create_task(
            asyncio.to_thread(move_store, self._store, folder, set_progress)
        )
        moving.add_done_callback(end)
        await asyncio.shield(moving)

    async def keep_whole(self, message: KeepWhole) -> None:
        await asyncio.to_thread(self._store.configure, keeps_whole=message.enabled)
        for job in self._transfers.jobs:
            if job.order.purpose == "whole" and not message.enabled:
                await self._transfers.cancel(job)
        self._changes.notify()

    async def set_token(self, message: SetToken) -> None:
        await asyncio.to_thread(self._token.save, message.token)
        self._changes.notify()

    def _own_entry(self, source: ModelSource) -> StoreEntry | None:
        """The revision's entry, unless a link leads it out of the store."""
        entry, inside = self._store.entry(source), self._store.folder.resolve()
        return entry if entry and entry.folder.resolve().is_relative_to(inside) else None

    def _require_idle(self, refs: set[str]) -> None:
        if self._transfers.blocked_by:
            raise self._transfers.blocked_by
        if used := refs & self.in_use():
            raise ThunderloomError.of("input", f"{min(used)} is deployed.", "Stop it first.")

    async def _await_change(self) -> None:
        asked = iter([False])
        await self._changes.until(lambda: next(asked, True), _RESCAN_S)

    def _scan(self, name: str, in_use: set[str]) -> NodeInventory:
        store, free_bytes, problem = self._store, None, None
        try:
            with explain_disk_errors(store.folder):
                free_bytes = store.room_bytes()
        except ThunderloomError as error:
            problem = error.problems[0].on(name)
        copies = [copy for copy in store.copies() if copy.is_listed]
        models = tuple(_describe_copy(copy, copy.source.ref in in_use) for copy in copies)
        return NodeInventory(
            node=name,
            folder=str(store.folder),
            is_default_folder=store.settings.folder is None,
            moving=self._moving,
            used_bytes=sum(model.held_bytes for model in models if model.place == "store"),
            free_bytes=free_bytes,
            keeps_whole=store.settings.keeps_whole,
            has_token=self._token.saved is not None,
            problem=problem,
            models=models,
        )


def _describe_copy(copy: LocalCopy, in_use: bool) -> StoredModel:
    manifest = copy.manifest
    entry = StoreEntry(copy.folder, manifest)
    return StoredModel(
        source=copy.source,
        place=copy.place,
        folder=str(copy.folder),
        held_bytes=manifest.size_bytes if copy.is_whole else _present_bytes([entry]),
        total_bytes=manifest.size_bytes,
        held_files=len(copy.held),
        total_files=len(manifest.files),
        in_use=in_use,
    )


def _present_bytes(entries: list[StoreEntry]) -> int:
    return sum(entry.present_bytes(entry.manifest.files) for entry in entries)


def _delete(entries: list[StoreEntry]) -> None:
    for entry in entries:
        with explain_disk_errors(entry.folder), suppress(FileNotFoundError):
            entry.delete()
