"""Ways to break a bundle, each with the check that must notice and the words that it must use.

They work on the miniature and on a real build. None writes into a file, which may be a hard link.
"""

import os
import plistlib
import shutil
from functools import partial

import pytest

from bundler.macho import arm64_code
from bundler.target import CACHE, site_packages
from tests.packaging.miniature import X86_64, mach_o_file, universal
from thunderloom.protocol.bundle import Bundle

SEAL = "Contents/_CodeSignature/CodeResources"


def linked_copy(bundle, folder):
    copy = Bundle(folder / bundle.path.name)
    shutil.copytree(bundle.path, copy.path, symlinks=True, copy_function=_link_or_copy)
    return copy


def _link_or_copy(source, copy):
    try:
        os.link(source, copy)
    except OSError:  # another disk
        shutil.copy2(source, copy)


def _path(bundle, name):
    return (
        site_packages(bundle) if name.startswith(("mlx/", "thunderloom/")) else bundle.path
    ) / name


def put(name, data, bundle):
    """`data` is bytes, or a function of the file's present bytes."""
    path = _path(bundle, name)
    data = data(path.read_bytes()) if callable(data) else data
    path.parent.mkdir(exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_bytes(data)


def delete(name, bundle):
    _path(bundle, name).unlink()


def link(name, target, bundle):
    _path(bundle, name).unlink(missing_ok=True)
    _path(bundle, name).symlink_to(target)


def set_key(key, value, bundle):
    info = plistlib.loads(bundle.info_file.read_bytes()) | {key: value}
    put("Contents/Info.plist", plistlib.dumps({k: v for k, v in info.items() if v}), bundle)


def alter_signed(part, bundle):
    """Flip the last bit of the code, or the first of its signature."""
    at = arm64_code(_path(bundle, LIBRARY)).signature.start - (part == "code")
    put(LIBRARY, lambda data: data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :], bundle)


LIBRARY, KERNELS, NEW = "mlx/lib/libmlx.dylib", "mlx/lib/mlx.metallib", "mlx/new.so"
LAUNCHER, LIBPYTHON = (
    "Contents/MacOS/Thunderloom",
    "Contents/Resources/python/lib/libpython3.12.dylib",
)
_INTEL = mach_o_file(cpu=X86_64)

# By check: the words of the fault, and the function with its arguments.
_DAMAGE = {
    "arm64 code": {
        "intel": ("new.so has no arm64", put, NEW, _INTEL),
        "universal without arm": ("new.so has no arm64", put, NEW, universal(intel=_INTEL)),
        "linux": ("tool has no arm64", put, "mlx/tool", b"\x7fELF" + bytes(60)),
        "cut short": ("libmlx.dylib has no arm64", put, LIBRARY, lambda data: data[:40]),
        "script launcher": ("Thunderloom has no arm64", put, LAUNCHER, b"#!/bin/sh\n"),
    },
    "signatures": {
        "one bit": ("libmlx.dylib was changed after", alter_signed, "code"),
        "unsigned": ("libmlx.dylib has no SHA-256 signature", alter_signed, "signature"),
    },
    "minimum OS": {
        "newer library": ("new.so needs macOS 26.3", put, NEW, mach_o_file(minimum_os=(26, 3))),
        "older claim": ("libmlx.dylib needs macOS", set_key, "LSMinimumSystemVersion", "14.6"),
    },
    "library closure": {
        "pruned": ("needs @rpath/libmlx.dylib", delete, LIBRARY),
        "no python": ("Thunderloom needs @rpath/libpython", delete, LIBPYTHON),
        "homebrew": ("needs /opt/homebrew", put, NEW, mach_o_file(["/opt/homebrew/lib/z.dylib"])),
        "no rpath": ("new.so needs @rpath", put, NEW, mach_o_file(["@rpath/libmlx.dylib"])),
    },
    "mlx.metallib": {
        "lost": ("must hold both", delete, KERNELS),
        "cut short": ("not a whole Metal library", put, KERNELS, lambda data: data[:-1]),
        "too new": ("needs macOS", set_key, "LSMinimumSystemVersion", "14.0"),
        "no RDMA": ("has no RDMA", put, LIBRARY, mach_o_file()),
    },
    "plist keys": {
        "no prompt": ("lacks NSLocalNetwork", set_key, "NSLocalNetworkUsageDescription", None),
        "other service": ("_thunderloom._tcp", set_key, "NSBonjourServices", ["_http._tcp"]),
        "other executable": ("CFBundleExecutable should", set_key, "CFBundleExecutable", "python"),
        "no icon": ("does not name an icon", delete, "Contents/Resources/Thunderloom.icns"),
        "not a plist": ("lacks CFBundleName", put, "Contents/Info.plist", b"<plist"),
    },
    "the seal": {
        "unsealed": ("has no seal", delete, SEAL),
        "added": ("utils.pyc is not in the seal", put, "mlx/utils.pyc", b""),
        "edited": ("utils.py was changed", put, "mlx/utils.py", lambda data: data + b" "),
        "removed": ("utils.py was removed", delete, "mlx/utils.py"),
        "relinked": ("python3 was changed", link, "Contents/Resources/python/bin/python3", "."),
        "other plist": ("not cover this Info.plist", set_key, "CFBundleVersion", "9"),
        "other seal": ("not cover this CodeResources", put, SEAL, lambda data: data + b"\n"),
    },
    "no path from the build machine": {
        "in a file": ("tool names", put, "mlx/tool", b"#!" + bytes(CACHE / "python")),
        "in a link": ("tool names", link, "mlx/tool", CACHE),
    },
    "imports": {
        "undeclared": ("torch is imported", put, "thunderloom/new.py", b"import torch"),
        "pruned": ("mlx.gone is", put, "thunderloom/new.py", b"import_module('mlx.gone')"),
    },
    "links and names": {
        "leads out": ("will not work in a copy", link, "mlx/tool", "/bin/sh"),
        "dangles": ("will not work in a copy", link, "mlx/tool", "gone"),
        "no run bit": ("cannot be run", put, LAUNCHER, lambda data: data),
    },
}
DAMAGE = [
    pytest.param(check, words, partial(*call), id=f"{check}: {name}")
    for check, cases in _DAMAGE.items()
    for name, (words, *call) in cases.items()
]
