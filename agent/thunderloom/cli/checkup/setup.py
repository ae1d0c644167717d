"""`doctor --fix` and `--undo`: the set-up assistant in a terminal. It asks before each change."""

from collections.abc import Sequence

from thunderloom.cli.output import note, out, printable
from thunderloom.cli.terminal import read_line
from thunderloom.domain.setup import Argv, Finding, Remedy, describe_lifetime, format_sudo_commands
from thunderloom.planner.setup.findings import setup_findings
from thunderloom.protocol.client import Client
from thunderloom.protocol.home import Home

_INDENT = " " * 5


def explain(finding: Finding, *, is_here: bool) -> list[str]:
    """The lines under a finding in `doctor`."""
    lines = [f"{number}. {step}" for number, step in enumerate(finding.steps, 1)]
    for remedy in finding.remedies[:1]:
        where = "" if is_here else f" on {finding.node}"
        lines += [f"  {line}" for line in format_sudo_commands(remedy.commands).splitlines()]
        lines.append(f"`thunderloom doctor --fix`{where} runs that. {describe_lifetime(remedy)}")
    return [_INDENT + line for line in lines]


async def fix(home: Home) -> None:
    async with Client(home) as client:
        await client.review_setup()
        status = await client.status()
        here = status.this_mac.name
        findings = [finding for finding in setup_findings(status.nodes) if finding.remedies]
        for finding in (item for item in findings if item.node == here):
            out.print(printable(f"{finding.cause} {finding.fix}"))
            if remedy := await _choose(finding.remedies):
                await client.apply_remedy(remedy)
                out.print("Done. `thunderloom doctor --undo` undoes it.\n")
        if all(finding.node != here for finding in findings):
            note("There is nothing on this Mac that --fix can change.")
        if others := dict.fromkeys(item.node for item in findings if item.node != here):
            note(f"--fix changes only this Mac, so run it on {', '.join(others)} too.")


async def undo(home: Home) -> None:
    async with Client(home) as client:
        undos, offered = await client.review_setup(), set()
        if not undos:
            note("No change by Thunderloom is in force on this Mac.")
        while item := next((each for each in undos if each.id not in offered), None):
            offered.add(item.id)
            out.print(printable(f"To undo: {item.title}."))
            if await _confirm(item.commands):
                undos = await client.undo_remedy(item)
                out.print("Undone.\n")


async def _choose(remedies: Sequence[Remedy]) -> Remedy | None:
    for index, remedy in enumerate(remedies):
        out.print(f"{'There is another way. ' if index else ''}{describe_lifetime(remedy)}")
        if await _confirm(remedy.commands):
            return remedy
    return None


async def _confirm(commands: Sequence[Argv]) -> bool:
    for line in format_sudo_commands(commands).splitlines():
        out.print(printable(f"  {line}"), style="bold")
    answer = await read_line("Run these? macOS will ask for an administrator. [y/N] ")
    return (answer or "").strip().lower() in ("y", "yes")
