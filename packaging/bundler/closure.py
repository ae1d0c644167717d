"""Finding each library that the bundle's code links, as macOS's loader would."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from bundler.macho import Code
from thunderloom.protocol.bundle import Bundle

_ON_EVERY_MAC = ("/usr/lib/", "/System/Library/")


def missing_libraries(bundle: Bundle, codes: Mapping[Path, Code]) -> Iterator[tuple[Code, str]]:
    """`codes` is by real path. A library inherits the search paths of whatever loads it."""
    found: set[tuple[Path, str]] = set()

    def expand(name: str, code: Code) -> str:
        name = name.replace("@loader_path", str(code.path.parent))
        return name.replace("@executable_path", str(bundle.launcher.parent))

    def own_rpaths(code: Code) -> list[str]:
        return [expand(rpath, code) for rpath in code.rpaths if rpath.startswith("@")]

    def load(code: Code, inherited: list[str], loading: frozenset[Path]) -> None:
        rpaths = own_rpaths(code) + inherited
        for name in (name for name in code.libraries if name.startswith("@")):
            places = [name.replace("@rpath", rpath) for rpath in rpaths]
            if not name.startswith("@rpath"):
                places = [expand(name, code)]
            paths = (Path(place).resolve() for place in places)
            if library := next((codes[path] for path in paths if path in codes), None):
                found.add((code.path, name))
                if library.path not in loading:
                    load(library, rpaths, loading | {code.path})

    launcher = codes.get(bundle.launcher.resolve())
    for code in codes.values():
        load(code, own_rpaths(launcher) if launcher else [], frozenset())
    for code in codes.values():
        for name in code.libraries:
            if not name.startswith(_ON_EVERY_MAC) and (code.path, name) not in found:
                yield code, name
