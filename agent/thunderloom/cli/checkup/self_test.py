"""`thunderloom doctor --self-test`: checks an installed copy end to end, with no download."""

import asyncio
import os
import platform
import re
import secrets
import subprocess
import sys
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Sequence
from contextlib import aclosing, suppress
from datetime import UTC, datetime
from pathlib import Path

from thunderloom import __version__
from thunderloom.cli.checkup.doctor import run_checks
from thunderloom.cli.checkup.inference_check import check_inference, make_models
from thunderloom.cli.checkup.trial import failure
from thunderloom.cli.checkup.two_macs_check import check_two_macs
from thunderloom.cli.output import printable
from thunderloom.daemon.redaction import Redactor
from thunderloom.domain.doctor import DoctorCheck
from thunderloom.domain.node import clean_name
from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.hub.token_storage import HubToken
from thunderloom.node.state_folder.logs import log_tails
from thunderloom.node.system import this_system
from thunderloom.protocol.bundle import Bundle
from thunderloom.protocol.client import Client
from thunderloom.protocol.home import Home

_ADDRESS = re.compile(r"\b(?!127\.)(\d{1,3}\.\d{1,3})\.\d{1,3}\.\d{1,3}\b")


async def run_self_test(
    home: Home, host: str | None, report: Path | None
) -> AsyncIterator[DoctorCheck]:
    if report is None:
        home.create()
        report = home.self_test_report
    _write(report, "The self-test did not finish.\n")  # this also rejects a bad path early
    checks = []
    with tempfile.TemporaryDirectory(prefix="thunderloom-self-test-") as folder:
        scratch = Home(Path(os.path.realpath(folder)))  # noqa: ASYNC240  # macOS's /var is a link
        scratch.create()
        async with aclosing(_checks(home, host, scratch)) as results:
            async for check in results:
                checks.append(check)
                yield check
        _write(report, redact(describe(checks, _logs(scratch)), await _mac_names(home)))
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
    return printable("\n".join(lines)) + "\n"


def redact(report: str, mac_names: Iterable[str]) -> str:
    """Hide the user's name, keys, the Macs' names and the second half of each address."""
    report = Redactor([str(Path.home())]).without_secrets(report.replace(f"{Path.home()}/", "~/"))
    aliases = {name: f"Mac {number}" for number, name in enumerate(dict.fromkeys(mac_names), 1)}
    if aliases:
        longest_first = "|".join(map(re.escape, sorted(aliases, key=len, reverse=True)))
        report = re.sub(rf"(?<!\w)(?:{longest_first})(?!\w)", lambda name: aliases[name[0]], report)
    return _ADDRESS.sub(r"\1.x.x", report)


async def _mac_names(home: Home) -> list[str]:
    """Those that could name their owner. A shorter one would match ordinary words."""
    names = [clean_name(this_system().computer_name() or "")]
    with suppress(ThunderloomError):
        async with Client(home) as client:
            names = [node.name for node in (await client.status()).nodes] + names
    return [name for name in names if len(name) > len("Mac")]


async def _checks(home: Home, host: str | None, scratch: Home) -> AsyncGenerator[DoctorCheck, None]:
    yield _installation()
    async for check in run_checks(home, host):
        # In `doctor` this is only a note, since Macs can still be added by address.
        bonjour_failed = check.topic == "Bonjour" and check.level != "ok"
        yield check.model_copy(update={"level": "fail"}) if bonjour_failed else check
    yield await asyncio.to_thread(check_keychain, scratch)
    try:
        models = await make_models(scratch.path / "generated")
    except (ThunderloomError, TimeoutError) as error:
        yield failure("Models", error)
        return
    yield DoctorCheck.of("ok", "Models", "They were generated, and run by their libraries alone.")
    async with Client(home) as client:
        for checks in check_inference(scratch, models), check_two_macs(client, models.text):
            async with aclosing(checks):
                async for check in checks:
                    yield check


def check_keychain(scratch: Home) -> DoctorCheck:
    """A token is kept under its state folder's name, so the user's own is left alone."""
    token = f"self-test-{secrets.token_hex(8)}"
    try:
        HubToken(scratch).save(token)
        is_file = any(scratch.settings_folder.glob("hub-token.json"))
        is_read = HubToken(scratch).saved == token
        HubToken(scratch).save(None)
    except ThunderloomError as error:
        return DoctorCheck.of("fail", "Keychain", str(error))
    if not is_read or HubToken(scratch).saved:
        cause = "A saved token could not be read back, or could not be deleted."
        return DoctorCheck.of(
            "fail", "Keychain", f"{cause} Unlock the login keychain, or set HF_TOKEN."
        )
    place = "a private file, since no keychain is open" if is_file else "the keychain"
    return DoctorCheck.of("ok", "Keychain", f"A token was saved, read and deleted in {place}.")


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
