"""An agent started as a child process."""

import asyncio
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired

from thunderloom.domain.problem import ThunderloomError
from thunderloom.node.state_folder.logs import open_new_log
from thunderloom.protocol.home import HOME_VARIABLE, Home

_START_TIMEOUT_S = 60.0
_STOP_TIMEOUT_S = 10.0


def agent_command(arguments: Sequence[str]) -> list[str]:
    return [sys.executable, "-P", "-m", "thunderloom", "agent", *arguments]


class AgentProcess:
    def __init__(
        self,
        home: Home,
        arguments: Sequence[str] = (),
        *,
        tethered: bool = True,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        """A tethered agent ends with this process, however this process ends."""
        home.create()
        self.home = home
        self._errors = home.logs / "start.log"
        command = agent_command(arguments)
        with open_new_log(self._errors) as errors:
            self._process = Popen(
                [*command, "--tethered"] if tethered else command,
                stdin=PIPE if tethered else DEVNULL,
                stdout=DEVNULL,
                stderr=errors,
                cwd=home.path,
                env={**os.environ, **(environment or {}), HOME_VARIABLE: str(home.path)},
                start_new_session=True,  # Ctrl-C is for the command, which then stops the agent
            )

    @property
    def pid(self) -> int:
        return self._process.pid

    async def started(self) -> None:
        """Wait until the agent has written its contact file."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_START_TIMEOUT_S):
                while self._process.poll() is None:
                    contact = self.home.contact()
                    if contact and contact.pid == self.pid:
                        return
                    await asyncio.sleep(0.02)
        last_line = self._errors.read_text(errors="replace").strip().rpartition("\n")[2]
        cause = f"The agent did not start. {last_line.removeprefix('Error: ')}".strip()
        raise ThunderloomError.of("internal", cause, "Run `thunderloom doctor`.")

    async def stop(self) -> None:
        self._process.terminate()
        try:
            await asyncio.to_thread(self._process.communicate, timeout=_STOP_TIMEOUT_S)
        except TimeoutExpired:
            self._process.kill()
            await asyncio.to_thread(self._process.communicate)
