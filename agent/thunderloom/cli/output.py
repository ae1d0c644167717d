"""Console output. Results go to standard output, and everything else to standard error."""

import re
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Column, Table

USER_ERROR, FAULT, INTERRUPTED = 2, 1, 130  # exit codes

# Names and replies come from models and other Macs, so nothing is read as markup.
out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
notes = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)
_piped = Console(markup=False, highlight=False, emoji=False, width=10_000)

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Remove control characters, so that untrusted text cannot send terminal escape sequences."""
    return _CONTROL.sub("", text)


def note(text: str, style: str = "dim") -> None:
    notes.print(printable(text), style=style)


def show_table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a table, unless it has no rows. In a pipe no cell is wrapped, so that grep works."""
    table = Table(*(Column(title, overflow="fold") for title in titles), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(printable, row))
    if table.rows:
        (out if out.is_terminal else _piped).print(table, soft_wrap=False)
        out.print()
