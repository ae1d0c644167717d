"""How much memory a process holds, including its GPU buffers."""

import ctypes
import sys
from functools import cache

import psutil

_RUSAGE_INFO_V0 = 0


class _Usage(ctypes.Structure):
    """`rusage_info_v0` of macOS's <sys/resource.h>."""

    _fields_ = (
        ("uuid", ctypes.c_uint8 * 16),
        ("earlier_fields", ctypes.c_uint64 * 7),
        ("phys_footprint", ctypes.c_uint64),
        ("later_fields", ctypes.c_uint64 * 2),
    )


def process_bytes(pid: int) -> int:
    """On macOS the resident size leaves out Metal's buffers, and the footprint has them."""
    usage = _Usage()
    if (libproc := _libproc()) and not libproc.proc_pid_rusage(
        pid, _RUSAGE_INFO_V0, ctypes.byref(usage)
    ):
        return int(usage.phys_footprint)
    return psutil.Process(pid).memory_info().rss


@cache
def _libproc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if sys.platform == "darwin" else None
