"""`make transfers`: a model copied between two agents in network namespaces.

They are paired over a slow network and also share a cable, which the copy has to choose.
"""

import asyncio
import hashlib
import json
import os
import struct
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from tests.support import chains
from tests.support.checkpoints import TINY_LLAMA, write_checkpoint
from tests.support.network import can_make_namespaces, network
from tests.support.separate_disks import MB, settled, stored
from thunderloom.models.local.copies import read_model_folder
from thunderloom.models.local.store import LocalStore
from thunderloom.protocol.client import Client

LAN_MEGABITS, CABLE_MEGABITS = 100, 1000
RUNS = 3
FILES = 4
FILE_MB = {"example/small": 128, "example/large": 512}
CASES = [("example/small", True), ("example/large", True), ("example/large", False)]


class Copied(NamedTuple):
    size_bytes: int
    megabits_per_s: float
    sender_bytes: int  # the peak of resident memory
    receiver_bytes: int


def write_ballast(path, size_mb):
    """Random bytes, as a tensor that a language model never reads."""
    size = size_mb * MB
    tensor = {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}
    header = json.dumps({f"vision.{path.stem}": tensor}).encode()
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        for _ in range(size_mb):
            file.write(os.urandom(MB))


def put_in_store(home, ref, scratch):
    folder = write_checkpoint(scratch / ref, TINY_LLAMA | {"vocab_size": 64})
    for number in range(FILES):
        write_ballast(folder / f"model-{number}.safetensors", FILE_MB[ref])
    entry = LocalStore(home).add(read_model_folder(folder, ref, "store").manifest)
    for file in entry.manifest.files:
        with (folder / file.name).replace(entry.begin(file)).open("rb") as opened:
            entry.finish(file, f"sha256:{hashlib.file_digest(opened, 'sha256').hexdigest()}")


async def copy(home, ref):
    """From the order until every file is checked and on the disk."""
    async with Client(home) as client:
        status = await client.status()
        agents = [psutil.Process(status.node(name).agent_pid) for name in ("sender", "receiver")]
        started_s, resident = time.monotonic(), []
        await client.download(ref, ["receiver"])
        copying = asyncio.create_task(settled(client, timeout_s=300))
        while not copying.done():
            resident.append([agent.memory_info().rss for agent in agents])
            await asyncio.wait([copying], timeout=0.05)
        took_s, model = time.monotonic() - started_s, stored(copying.result(), "receiver", ref)
        assert model.whole
        await client.delete_model(ref, "receiver")
    peaks = map(max, zip(*resident, strict=True))
    return Copied(model.total_bytes, 8e-6 * model.total_bytes / took_s, *peaks)


def row(runs, is_limited):
    rates = sorted(run.megabits_per_s for run in runs)
    cells = (
        f"{CABLE_MEGABITS:,} Mbit/s" if is_limited else "Unlimited",
        f"{runs[0].size_bytes / 1e9:.1f} GB",
        f"{median(rates):,.0f} ({rates[0]:,.0f} to {rates[-1]:,.0f})",
        f"{median(rates) / CABLE_MEGABITS:.0%}" if is_limited else "",
        f"{max(run.sender_bytes for run in runs) / 1e6:.0f} MB",
        f"{max(run.receiver_bytes for run in runs) / 1e6:.0f} MB",
    )
    return f"| {' | '.join(cells)} |"


def main():
    if not can_make_namespaces():
        raise SystemExit("This needs root on Linux, with ip and tc.")
    with tempfile.TemporaryDirectory() as scratch, network(Path(scratch)) as net:
        sender, receiver = net.host("sender"), net.host("receiver")
        for ref in FILE_MB:
            put_in_store(sender.home, ref, Path(scratch))
        os.sync()
        net.lan([sender, receiver], "10.2.0", LAN_MEGABITS)
        net.start_agents(sender, receiver)
        chains.pair(sender, receiver, "10.2.0.2")
        net.cable(sender, receiver, "10.1.0", CABLE_MEGABITS)
        sender.limit_rate("to-receiver", CABLE_MEGABITS, burst="1mb")
        chains.wait_until(
            receiver, lambda status: sum(link.interface != "lan" for link in status.links) == 2
        )
        print("| Link | Model | Mbit/s | Of the link | Sender's peak | Receiver's peak |")
        print("|---|---|---|---|---|---|")
        for ref, is_limited in CASES:
            if not is_limited:
                sender.lift_limit("to-receiver")
            runs = [receiver.run(copy(receiver.home, ref)) for _ in range(RUNS)]
            print(row(runs, is_limited), flush=True)


if __name__ == "__main__":
    main()
