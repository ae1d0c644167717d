"""The diagnostics export: one zip, with a folder for each Mac that answers."""

import asyncio
import io
import json
import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from pydantic import JsonValue

from thunderloom.cluster.peers import Peers
from thunderloom.daemon.redaction import Redactor, filter_log
from thunderloom.domain.node import Node
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.node.state_folder.journal import Journal
from thunderloom.node.state_folder.logs import log_tails
from thunderloom.protocol.activity import (
    DIAGNOSTICS,
    NODE_DIAGNOSTICS,
    DiagnosticsArchive,
    NodeDiagnostics,
)
from thunderloom.protocol.home import Home
from thunderloom.protocol.route import Empty
from thunderloom.protocol.route_table import RouteTable


class Diagnostics:
    def __init__(
        self, home: Home, journal: Journal, status: Callable[[], Status], peers: Peers
    ) -> None:
        self._home = home
        self._journal = journal
        self._status = status
        self._peers = peers

    def bind(self, peer_routes: RouteTable, control_routes: RouteTable) -> None:
        peer_routes.on_call(NODE_DIAGNOSTICS, self._collect_own)
        control_routes.on_call(DIAGNOSTICS, self._export)

    async def _collect_own(self, _: Empty) -> NodeDiagnostics:
        def read_logs() -> dict[str, str]:
            return {name: filter_log(tail) for name, tail in log_tails(self._home.logs).items()}

        return NodeDiagnostics(
            status=self._status().model_copy(update={"pairing_code": None}),
            events=self._journal.events,
            logs=await asyncio.to_thread(read_logs),
            home_folder=str(Path.home()),
        )

    async def _export(self, _: Empty) -> DiagnosticsArchive:
        nodes = self._status().nodes
        answers = await asyncio.gather(*map(self._collect_from, nodes))
        return await asyncio.to_thread(_build_archive, list(zip(nodes, answers, strict=True)))

    async def _collect_from(self, node: Node) -> NodeDiagnostics | str:
        """Returns the node's diagnostics, or the reason why they are missing."""
        try:
            return await self._peers.endpoint(node.id).call(NODE_DIAGNOSTICS, Empty())
        except ThunderloomError as error:
            return node.offline_reason or str(error)


def _build_archive(answers: list[tuple[Node, NodeDiagnostics | str]]) -> DiagnosticsArchive:
    redactor = Redactor(
        each.home_folder for _, each in answers if isinstance(each, NodeDiagnostics)
    )
    files: dict[str, str] = {}
    macs: list[JsonValue] = []
    for number, (node, answer) in enumerate(answers, 1):
        mac = node.model_dump(mode="json", include={"name", "this_mac", "versions"})
        if isinstance(answer, str):
            macs.append(mac | {"missing": answer})
        else:
            folder = _file_name(f"{number} {node.name}")
            macs.append(mac | {"folder": folder})
            files |= {f"{folder}/{name}": text for name, text in _files(answer, redactor).items()}
    made = datetime.now(UTC).isoformat(timespec="seconds")
    summary = redactor.data({"version": 1, "made": made, "macs": macs})
    with ZipFile(buffer := io.BytesIO(), "w", ZIP_DEFLATED) as archive:
        for name, text in {"summary.json": json.dumps(summary, indent=2), **files}.items():
            archive.writestr(name, text)
    return DiagnosticsArchive(zip=buffer.getvalue())


def _files(diagnostics: NodeDiagnostics, redactor: Redactor) -> Mapping[str, str]:
    events = (redactor.data(event.model_dump(mode="json")) for event in diagnostics.events)
    return {
        "status.json": json.dumps(
            redactor.data(diagnostics.status.model_dump(mode="json")), indent=2
        ),
        "journal.jsonl": "".join(f"{json.dumps(event)}\n" for event in events),
        **{
            f"logs/{_file_name(name)}": redactor.lines(log)
            for name, log in diagnostics.logs.items()
        },
    }


def _file_name(text: str) -> str:
    return re.sub(r"[^\w.]+", "-", text).strip(".")
