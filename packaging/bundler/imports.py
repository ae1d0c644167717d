"""Makes the bundle follow from what Thunderloom's source imports."""

import ast
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from bootstrap import remove_torch_models
from bundler.shell import remove, remove_matching

_OWN = ("thunderloom", "thunderloom_app", "thunderloom_resources")
_RELATIVE = re.compile(r"^\s*from (\.+)(\w*)[\w.]* import (\([^)]*\)|.*)", re.MULTILINE)


def imported_modules(packages: Iterable[Path]) -> set[str]:
    """The third-party modules that these packages import, or name for `import_module`."""
    names = {name for path in _sources(packages) for name in _imports_of(path)}
    known = {*sys.stdlib_module_names, *_OWN}
    return {name for name in names if name.partition(".")[0] not in known}


def missing_modules(site: Path) -> Iterator[str]:
    for name in sorted(imported_modules(site / package for package in _OWN)):
        path = site.joinpath(*name.split("."))
        if not (path.is_dir() or any(path.parent.glob(f"{path.name}.*"))):
            yield f"{name} is imported, and is not in the bundle. Add it to pyproject.toml."


def prune(site: Path) -> None:
    """Remove transformers' PyTorch models, and the parts of mlx-vlm that no import leads to."""
    remove_torch_models(site)
    library = site / "mlx_vlm"
    parts = {path.stem: path for path in library.iterdir() if path.suffix in ("", ".py")}
    own = _sources(site / package for package in _OWN)
    waiting = {"__init__", "__pycache__", "models"}.union(*(_parts_named(p, library) for p in own))
    while reached := waiting & parts.keys():
        sources = _sources([parts.pop(name) for name in reached])
        waiting = set().union(*(_parts_named(path, library) for path in sources))
    remove(parts.values())
    remove_matching(library, [f"__pycache__/{name}.*" for name in parts])


def _sources(roots: Iterable[Path]) -> Iterator[Path]:
    for root in roots:
        yield from root.rglob("*.py") if root.is_dir() else [root] * root.is_file()


def _imports_of(path: Path) -> Iterator[str]:
    for node in ast.walk(ast.parse(path.read_bytes())):
        match node:
            case ast.Import(names=names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module=str(module), level=0):
                yield module
            case ast.Call(func=ast.Name(id="import_module"), args=[ast.Constant(value=str(name))]):
                yield name


def _parts_named(path: Path, library: Path) -> set[str]:
    """The library's top-level parts that a file imports, or names in any text."""
    text = path.read_text(encoding="utf-8")
    names = set(re.findall(r"mlx_vlm\.(\w+)", text))
    for listed in re.findall(r"from mlx_vlm import (\([^)]*\)|.*)", text):
        names.update(re.findall(r"\w+", listed))
    for dots, module, listed in _RELATIVE.findall(text):
        if path.parents[len(dots) - 1] == library:
            names.update(re.findall(r"\w+", module or listed))
    return names
