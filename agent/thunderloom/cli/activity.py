"""`activity` and `diagnostics`."""

import time
from contextlib import aclosing
from pathlib import Path

from rich.text import Text

from thunderloom.cli.output import note, out, printable
from thunderloom.domain.activity import ActivityEvent, Level, diagnostics_name
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.units import format_bytes
from thunderloom.launch.connect import connect
from thunderloom.protocol.home import Home

_STYLES: dict[Level, str] = {"info": "dim", "warning": "yellow", "error": "red"}


async def show_activity(last: int, only_problems: bool, follow: bool, as_json: bool) -> None:
    async with (
        connect(Home.default()) as connection,
        aclosing(connection.client.activity()) as batches,
    ):
        recent = [e for e in await anext(batches) if e.is_problem or not only_problems][-last:]
        for event in recent:
            _show(event, as_json)
        if not follow:
            if not recent:
                note("Nothing has gone wrong." if only_problems else "Nothing has happened yet.")
            return
        async for batch in batches:
            for event in batch:
                if event.is_problem or not only_problems:
                    _show(event, as_json)


async def export_diagnostics(path: Path) -> None:
    async with connect(Home.default()) as connection:
        archive = await connection.client.diagnostics()
    written = _write_new(path, archive)
    out.print(printable(str(written)))
    note(f"{format_bytes(len(archive))} of status, events and logs. No prompts, replies or keys.")


def _show(event: ActivityEvent, as_json: bool) -> None:
    if as_json:
        print(event.model_dump_json(), flush=True)
        return
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(event.time_s))
    level, title = (f"{event.level:7}", _STYLES[event.level]), (printable(event.title), "bold")
    detail = " ".join(printable(f"{event.cause} {event.fix}").split())
    out.print(Text.assemble((when, "dim"), "  ", level, "  ", title, f": {detail}" * bool(detail)))


def _write_new(path: Path, archive: bytes) -> Path:
    try:
        path = path.expanduser().absolute()
        if path.is_dir():
            path /= diagnostics_name(time.localtime())
        with path.open("xb") as file:
            file.write(archive)
    except (OSError, RuntimeError) as error:  # the second is for `~nobody`
        cause = f"{path} could not be written: {getattr(error, 'strerror', 'No such user')}."
        fix = "Give a new file, in a folder that you can write to and that has free space."
        raise ThunderloomError.of("input", cause, fix) from error
    return path
