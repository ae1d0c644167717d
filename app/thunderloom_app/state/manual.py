"""Writes the manual as web pages, so that a browser shows it without a network. Blocks."""

import re
import shutil
from html import escape
from pathlib import Path

from markdown_it import MarkdownIt
from mdit_py_plugins.anchors import anchors_plugin

import thunderloom_resources

_PAGE_LINK = re.compile(r'(href="(?![a-z]+:)[^"#]+)\.md(?=[#"])')
_STYLE = """
:root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif }
body { max-width: 56rem; margin: 2rem auto; padding: 0 1rem }
img { max-width: 100% }
code, pre { font-family: ui-monospace, monospace; font-size: 0.92em }
pre { background: #8882; padding: 0.8rem; overflow-x: auto }
table { border-collapse: collapse; display: block; overflow-x: auto }
th, td { border: 1px solid #8885; padding: 0.3rem 0.6rem; text-align: left; vertical-align: top }
"""


def manual_source() -> Path:
    """The folder with README.md and docs/: inside an installed copy, or else the clone."""
    resources = Path(thunderloom_resources.__file__).parent
    return packaged if (packaged := resources / "manual").is_dir() else resources.parents[1]


def write_manual(folder: Path) -> Path:
    """Returns the first page."""
    source = manual_source()
    shutil.rmtree(folder, ignore_errors=True)
    for linked in (source / "LICENSE", *(source / "docs/images").iterdir()):
        (copy := folder / linked.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(linked, copy)
    markdown = MarkdownIt().enable("table").use(anchors_plugin, max_level=6)
    for page in (source / "README.md", source / "CHANGELOG.md", *(source / "docs").rglob("*.md")):
        name, text = page.relative_to(source), page.read_text(encoding="utf-8")
        body = _PAGE_LINK.sub(r"\1.html", markdown.render(text))
        title, top = escape(text.partition("\n")[0].lstrip("# ")), "../" * (len(name.parts) - 1)
        (target := folder / name.with_suffix(".html")).parent.mkdir(parents=True, exist_ok=True)
        target.write_text(
            f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title>'
            f'<style>{_STYLE}</style><nav><a href="{top}README.html">Thunderloom Manual</a></nav>'
            f"{body}",
            encoding="utf-8",
        )
    return folder / "README.html"
