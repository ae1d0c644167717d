"""`thunderloom doctor --self-test`: checks an installed copy end to end, with no download."""

import platform
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing
from datetime import UTC, datetime
from pathlib import Path

from thunderloom import __version__
from thunderloom.cli.checkup.doctor import run_checks
from thunderloom.cli.checkup.inference_check import check_inference
from thunderloom.cli.output import printable
from thunderloom.domain.doctor import DoctorCheck
from thunderloom.domain.problem import ThunderloomError
from thunderloom.node.state_folder.logs import log_tails
from thunderloom.protocol.bundle import Bundle
from thunderloom.protocol.home import Home


async def run_self_test(
    home: Home, host: str | None, report: Path | None
) -> AsyncIterator[DoctorCheck]:
    if report is None:
        home.create()
        report = home.self_test_report
    _write(report, "The self-test did not finish.\n")  # this also rejects a bad path early
    checks = []
    with tempfile.TemporaryDirectory(prefix="thunderloom-self-test-") as folder:
        scratch = Home(Path(folder))
        scratch.create()
        async for check in _checks(home, host, scratch):
            checks.append(check)
            yield check
        _write(report, describe(checks, _logs(scratch)))
    yield DoctorCheck.of("ok", "Report", f"Written to {report.absolute()}")


def describe(checks: Sequence[DoctorCheck], logs: dict[str, str]) -> str:
    """The report's text. Its logs come from the test's own nodes, so they hold no user's input."""
    failed = [check.topic for check in checks if check.level == "fail"]
    lines = [
        f"Thunderloom self-test, {datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        f"Failed: {', '.join(failed)}" if failed else "Passed",
        "",
        *map(str, checks),
        *(f"\n--- {name}\n{log}" for name, log in logs.items() if failed and log.strip()),
    ]
    return printable("\n".join(lines).replace(f"{Path.home()}/", "~/")) + "\n"


async def _checks(home: Home, host: str | None, scratch: Home) -> AsyncIterator[DoctorCheck]:
    yield _installation()
    async for check in run_checks(home, host):
        # In `doctor` this is only a note, since Macs can still be added by address.
        bonjour_failed = check.topic == "Bonjour" and check.level != "ok"
        yield check.model_copy(update={"level": "fail"}) if bonjour_failed else check
    async with aclosing(check_inference(scratch)) as trial:
        async for check in trial:
            yield check


def _installation() -> DoctorCheck:
    bundle, python = Bundle.running(), f"Python {platform.python_version()}"
    if bundle is None:
        return DoctorCheck.of("ok", "Installation", f"{__version__} on {python}, in {sys.prefix}")
    text = f"{__version__} (build {bundle.build()}) on {python}, in {bundle.path}"
    if sys.platform == "darwin":
        command = ["/usr/bin/codesign", "--verify", "--strict", str(bundle.path)]
        verdict = subprocess.run(command, capture_output=True, text=True, check=False)
        if verdict.returncode:
            fault = (
                f"Its code signature is invalid: {verdict.stderr.strip()}. Reinstall Thunderloom."
            )
            return DoctorCheck.of("fail", "Installation", f"{text}. {fault}")
    return DoctorCheck.of("ok", "Installation", text)


def _logs(scratch: Home) -> dict[str, str]:
    return {
        f"{node.name}/{name}": tail
        for node in sorted(scratch.local_nodes.glob("*"))
        for name, tail in log_tails(Home(node).logs).items()
    }


def _write(report: Path, text: str) -> None:
    try:
        report.write_text(text, encoding="utf-8")
    except OSError as error:
        cause = f"The report cannot be written to {report}: {error.strerror}."
        raise ThunderloomError.of("input", cause, "Name another file with --report.") from error
