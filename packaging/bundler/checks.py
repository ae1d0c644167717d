"""All that can be known about a bundle without launching it. Each check yields its faults."""

import os
import plistlib
import struct
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any
from xml.parsers.expat import ExpatError

from bundler import macho
from bundler.closure import missing_libraries
from bundler.imports import missing_modules
from bundler.info import BONJOUR_SERVICE
from bundler.shell import files_in
from bundler.signature import seal_faults, signature_fault
from bundler.target import CACHE, DIST, MACOS_26, ROOT, BuildError, site_packages
from thunderloom.protocol.bundle import BUILD_KEY, IDENTIFIER, Bundle

# Not the clone's own path, which may be as short as /src and so occur by chance.
_BUILD_PATHS = (CACHE.parent, DIST, *(ROOT / name for name in (".venv", "agent", "packaging")))
_SHOWN_FAULTS = 10
_TEXT_KEYS = (
    *("CFBundleName", "CFBundleShortVersionString", "CFBundleVersion", "LSMinimumSystemVersion"),
    *("NSLocalNetworkUsageDescription", BUILD_KEY),
)


class Subject:
    """A bundle, read once for all the checks."""

    def __init__(self, bundle: Bundle) -> None:
        self.bundle = Bundle(bundle.path.resolve())
        self.paths = files_in(self.bundle.path)
        self.files = [path for path in self.paths if not path.is_symlink()]

    @cached_property
    def codes(self) -> dict[Path, macho.Code]:
        codes = map(macho.arm64_code, macho.binaries(self.bundle.path))
        return {code.path: code for code in codes if code}

    @cached_property
    def info(self) -> dict[str, Any]:
        try:
            return dict(plistlib.loads(self.bundle.info_file.read_bytes()))
        except (OSError, ValueError, ExpatError):
            return {}

    @property
    def minimum_os(self) -> macho.Version:
        return _version(str(self.info.get("LSMinimumSystemVersion")))

    def name(self, path: Path) -> str:
        return str(path.relative_to(self.bundle.path))


def _arm64_code(subject: Subject) -> Iterator[str]:
    elf = (path for path in subject.files if macho.magic(path) == b"\x7fELF")
    named = (path for path in subject.files if path.suffix in (".so", ".dylib"))
    for path in sorted(
        {subject.bundle.launcher, *macho.binaries(subject.bundle.path), *elf, *named}
    ):
        if path not in subject.codes:
            yield f"{subject.name(path)} has no arm64 code for macOS."


def _signatures(subject: Subject) -> Iterator[str]:
    for path, code in subject.codes.items():
        if fault := signature_fault(code):
            yield f"{subject.name(path)} {fault}."


def _minimum_os(subject: Subject) -> Iterator[str]:
    for path, code in subject.codes.items():
        if code.minimum_os is None:
            yield f"{subject.name(path)} was not built for macOS."
        elif code.minimum_os > subject.minimum_os:
            yield f"{subject.name(path)} {_too_new(code.minimum_os)}"


def _library_closure(subject: Subject) -> Iterator[str]:
    for code, library in missing_libraries(subject.bundle, subject.codes):
        yield f"{subject.name(code.path)} needs {library}, which the bundle does not hold."


def _mlx(subject: Subject) -> Iterator[str]:
    """MLX looks for its GPU kernels beside its library, and without them runs on no GPU."""
    folder = site_packages(subject.bundle) / "mlx" / "lib"
    library, kernels = subject.codes.get(folder / "libmlx.dylib"), folder / "mlx.metallib"
    if library is None or not kernels.is_file():
        yield f"{subject.name(folder)} must hold both libmlx.dylib and mlx.metallib."
        return
    with kernels.open("rb") as file:
        magic, major, minor, size_bytes = struct.unpack("<4s8xHHQ", file.read(24).ljust(24))
    if magic != b"MTLB" or size_bytes != kernels.stat().st_size:
        yield "mlx.metallib is not a whole Metal library."
    elif (major, minor) > subject.minimum_os:
        yield f"mlx.metallib {_too_new((major, minor))}"
    has_rdma = any(name.endswith("libjaccl.dylib") for name in library.libraries)
    if subject.minimum_os >= _version(MACOS_26.minimum_os) and not has_rdma:
        yield "This build of MLX has no RDMA, which is what the variant is for."


def _plist_keys(subject: Subject) -> Iterator[str]:
    info, bundle = subject.info, subject.bundle
    for key in _TEXT_KEYS:
        if not (isinstance(info.get(key), str) and info[key]):
            yield f"Info.plist lacks {key}."
    expected = {
        "CFBundleExecutable": bundle.launcher.name,
        "CFBundleIdentifier": IDENTIFIER,
        "CFBundlePackageType": "APPL",
        "NSBonjourServices": [BONJOUR_SERVICE],
    }
    for key, value in expected.items():
        if info.get(key) != value:
            yield f"{key} should be {value}, not {info.get(key)}."
    icon = bundle.resources / str(info.get("CFBundleIconFile"))
    if not icon.is_file() or macho.magic(icon) != b"icns":
        yield "CFBundleIconFile does not name an icon."


def _seal(subject: Subject) -> Iterator[str]:
    if launcher := subject.codes.get(subject.bundle.launcher):
        yield from seal_faults(subject.bundle, launcher)
    else:
        yield "There is no launcher to carry the seal."


def _build_paths(subject: Subject) -> Iterator[str]:
    for path in subject.paths:
        data = bytes(path.readlink()) if path.is_symlink() else path.read_bytes()
        if named := next((each for each in _BUILD_PATHS if bytes(each) in data), None):
            yield f"{subject.name(path)} names {named}."


def _portable_files(subject: Subject) -> Iterator[str]:
    for path in subject.paths:
        if path.is_symlink():
            is_inside = path.exists() and path.resolve().is_relative_to(subject.bundle.path)
            if path.readlink().is_absolute() or not is_inside:
                yield f"The link {subject.name(path)} will not work in a copy of the bundle."
    entries = Counter(subject.name(path).lower() for path in subject.bundle.path.rglob("*"))
    for name in (name for name, count in entries.items() if count > 1):
        yield f"Two names differ only in case, which a Mac's disk does not tell apart: {name}."
    if not os.access(subject.bundle.interpreter, os.X_OK):
        yield f"{subject.name(subject.bundle.interpreter)} cannot be run."


def _imports(subject: Subject) -> Iterator[str]:
    yield from missing_modules(site_packages(subject.bundle))


Check = Callable[[Subject], Iterator[str]]

FOR_LINUX: dict[str, Check] = {
    "plist keys": _plist_keys,
    "no path from the build machine": _build_paths,
    "links and names": _portable_files,
    "imports": _imports,
}
FOR_MAC: dict[str, Check] = {
    "arm64 code": _arm64_code,
    "signatures": _signatures,
    "minimum OS": _minimum_os,
    "library closure": _library_closure,
    "mlx.metallib": _mlx,
    "the seal": _seal,
    **FOR_LINUX,
}


def find_faults(bundle: Bundle, checks: dict[str, Check] = FOR_MAC) -> dict[str, list[str]]:
    subject = Subject(bundle)
    return {name: list(check(subject)) for name, check in checks.items()}


def check(bundle: Bundle, checks: dict[str, Check] = FOR_MAC) -> None:
    """Print each result, and raise if there is any fault."""
    results = find_faults(bundle, checks)
    for name, faults in results.items():
        print(f"  {'FAIL' if faults else 'ok':5}{name}")
        for fault in faults[:_SHOWN_FAULTS]:
            print(f"       {fault}")
        if len(faults) > _SHOWN_FAULTS:
            print(f"       and {len(faults) - _SHOWN_FAULTS} more")
    if any(results.values()):
        raise BuildError(f"{bundle.path} is not fit to ship.")


def _version(text: str) -> macho.Version:
    """What cannot be read allows no code at all."""
    major, minor, *_ = *text.split("."), "0"
    return (int(major), int(minor)) if major.isdigit() and minor.isdigit() else (0, 0)


def _too_new(needed: macho.Version) -> str:
    return "needs macOS {}.{}, which is later than Info.plist says.".format(*needed)
