"""Keeps macOS from slowing a process that shows no window, which it calls App Nap."""

import ctypes
import sys
from contextlib import suppress
from typing import Any

_FOUNDATION = "/System/Library/Frameworks/Foundation.framework/Foundation"
_USER_INITIATED_ALLOWING_IDLE_SLEEP = 0x00EFFFFF  # an NSActivityOptions
_REASON = b"Other Macs wait for this one"


def prevent_app_nap() -> None:
    """For the rest of this process. The Mac can still sleep."""
    if sys.platform == "darwin":
        with suppress(OSError, AttributeError):
            begin_activity(ctypes.CDLL(_FOUNDATION))


def begin_activity(runtime: Any) -> None:
    """`[[NSProcessInfo.processInfo beginActivityWithOptions:... reason:...] retain]`"""
    pointer = ctypes.c_void_p
    runtime.objc_getClass.restype = runtime.sel_registerName.restype = pointer

    def send(receiver: int, selector: bytes, *arguments: Any) -> int:
        """On arm64, objc_msgSend must be called with the method's exact signature."""
        signature = ctypes.CFUNCTYPE(pointer, pointer, pointer, *map(type, arguments))
        call = ctypes.cast(runtime.objc_msgSend, signature)
        return int(call(receiver, runtime.sel_registerName(selector), *arguments) or 0)

    text = ctypes.c_char_p(_REASON)
    reason = send(runtime.objc_getClass(b"NSString"), b"stringWithUTF8String:", text)
    process = send(runtime.objc_getClass(b"NSProcessInfo"), b"processInfo")
    options = ctypes.c_uint64(_USER_INITIATED_ALLOWING_IDLE_SLEEP)
    activity = send(process, b"beginActivityWithOptions:reason:", options, pointer(reason))
    send(activity, b"retain")  # the activity ends when it is freed
