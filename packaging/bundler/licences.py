"""One file with the licence of everything that the bundle holds."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.metadata import PathDistribution
from pathlib import Path

from bundler.shell import files_in
from bundler.target import PACKAGING, ROOT, BuildError

_TEXT_NAME = re.compile(r"licen[cs]e|copying|notice", re.IGNORECASE)
_QT = """\
Qt and Qt for Python are used under the GNU Lesser General Public License, version 3. They are
shared libraries in python/lib/python3.*/site-packages/PySide6, where you may replace them.
Their source: https://download.qt.io/official_releases/
The licences of the code that Qt includes: https://doc.qt.io/qt-6/licenses-used-in-qt.html"""
_SQLITE = "SQLite is in the public domain: https://sqlite.org/copyright.html"


@dataclass(frozen=True)
class _Component:
    name: str
    version: str
    licence: str  # its name, as the package gives it
    texts: list[str]


def gather(site: Path, conda_packages: Iterable[Path]) -> str:
    components = [*map(_of_conda, conda_packages), *map(_of_wheel, site.glob("*.dist-info"))]
    components.sort(key=lambda component: component.name.lower())
    sections = ["Thunderloom includes the following software."]
    for each in components:
        title = f"{each.name} {each.version}"
        sections += [f"\n{title}\n{'=' * len(title)}", *_texts(each)]
    return "\n\n".join(sections) + "\n"


def _of_conda(folder: Path) -> _Component:
    index = json.loads((folder / "info" / "index.json").read_bytes())
    texts = _read(files_in(folder / "info" / "licenses"))
    return _Component(index["name"], index["version"], index["license"], texts)


def _of_wheel(folder: Path) -> _Component:
    metadata = PathDistribution(folder).metadata
    fields = ("License-Expression", "License", "Classifier")
    named = " ".join(value for field in fields for value in metadata.get_all(field, []))
    paths = (path for path in files_in(folder) if _TEXT_NAME.search(str(path.relative_to(folder))))
    return _Component(metadata["Name"], metadata["Version"], named, _read(paths))


def _texts(component: _Component) -> list[str]:
    """Some packages only name their licence."""
    if component.name.lower().startswith(("pyside6", "shiboken6")):
        return [_QT, *_read(files_in(PACKAGING / "licences"))]
    if component.texts:
        return component.texts
    if "Apache" in component.licence:
        return _read([ROOT / "LICENSE"])
    if (own := PACKAGING / "missing-licences" / f"{component.name}.txt").exists():
        return _read([own])
    if component.licence == "blessing":
        return [_SQLITE]
    raise BuildError(f"{component.name} comes with no licence text. Add it in {__name__}.")


def _read(paths: Iterable[Path]) -> list[str]:
    return [path.read_text(encoding="utf-8", errors="replace").strip("\n") for path in paths]
