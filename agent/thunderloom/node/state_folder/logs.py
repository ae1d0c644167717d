"""Log rotation, which is safe while another process writes, and reading the tails of logs."""

import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from thunderloom.domain.units import MB

MAX_LOG_BYTES = 2 * MB
TAIL_BYTES = 128 << 10


def open_new_log(log: Path) -> BinaryIO:
    """Empty a log and open it to append, so its writer restarts at the top after a rotation."""
    log.write_bytes(b"")
    return log.open("ab")


def rotate_logs(folder: Path) -> None:
    """Copy each large log to NAME.old.log and empty it. Its writer would follow a rename."""
    for log in folder.glob("*.log"):
        with suppress(OSError):
            if log.stat().st_size > MAX_LOG_BYTES:
                tail = _read_tail(log, MAX_LOG_BYTES)
                os.truncate(log, 0)
                (folder / f"{log.name.partition('.')[0]}.old.log").write_bytes(tail)


def log_tails(folder: Path) -> dict[str, str]:
    tails = {}
    for log in sorted(folder.glob("*.log*")):
        with suppress(OSError):
            tails[log.name] = _read_tail(log, TAIL_BYTES).decode(errors="replace")
    return tails


def _read_tail(log: Path, size_bytes: int) -> bytes:
    with log.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - size_bytes))
        return file.read(size_bytes)
