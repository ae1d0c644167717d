"""The state folder, and the contact file by which clients find the agent that runs from it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from platformdirs import user_data_path
from pydantic import ValidationError

from thunderloom.domain.base import Frozen
from thunderloom.domain.problem import ThunderloomError

HOME_VARIABLE = "THUNDERLOOM_HOME"
HEADLESS_VARIABLE = "THUNDERLOOM_HEADLESS"  # set for the launchd daemon
HOST_VARIABLE = "THUNDERLOOM_HOST"

_LOCAL_NODES = "local-nodes"


class Origin(Frozen):
    """Which copy of Thunderloom a process was started from."""

    release: str
    bundle: str | None = None
    build: str | None = None


class Contact(Frozen):
    """Where the running agent listens. Only the user can read the file that holds this.

    Every release must be able to read it, since that is how one ends the agent of another.
    """

    version: Literal[1] = 1
    port: int
    token: str
    pid: int
    local_nodes: int = 0  # how many, if this agent is node1 of `--local-nodes`
    origin: Origin
    drains: bool = False  # whether SIGUSR1 ends it once its replies have finished


@dataclass(frozen=True)
class Home:
    path: Path

    @classmethod
    def default(cls) -> "Home":
        chosen = os.environ.get(HOME_VARIABLE)
        path = Path(chosen).expanduser() if chosen else user_data_path("Thunderloom", False)
        return cls(path.absolute())

    @property
    def contact_file(self) -> Path:
        return self.path / "agent.json"

    @property
    def lock_file(self) -> Path:
        return self.path / "agent.lock"

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    @property
    def history(self) -> Path:
        return self.path / "history.json"

    @property
    def self_test_report(self) -> Path:
        return self.path / "self-test.txt"

    @property
    def local_nodes(self) -> Path:
        return self.path / _LOCAL_NODES

    @property
    def first_local_node(self) -> "Home":
        return Home(self.local_nodes / "node1")

    @property
    def settings_folder(self) -> Path:
        """Where this Mac's settings go. The first local node, being temporary, uses its host's."""
        return self.path.parents[1] if self.path.match(f"{_LOCAL_NODES}/node1") else self.path

    @property
    def profiles(self) -> Path:
        """A local node's profiles are kept after it ends, separately from this Mac's own."""
        if self.host:
            return self.host.path / "local-profiles" / self.path.name
        return self.path / "profiles"

    @property
    def host(self) -> "Home | None":
        """For a local node, the state folder of the Mac that it runs on."""
        return Home(self.path.parents[1]) if self.path.parent.name == _LOCAL_NODES else None

    @property
    def library(self) -> Path:
        """The folder of the model store and its settings. A local node's is kept after it ends."""
        return self.host.path / "local-models" / self.path.name if self.host else self.path

    def create(self) -> None:
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.logs.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise ThunderloomError.of(
                "input",
                f"The state folder {self.path} cannot be used: {error.strerror}.",
                f"Set {HOME_VARIABLE} to a folder that you can write to.",
            ) from error

    def contact(self) -> Contact | None:
        try:
            return Contact.model_validate_json(self.contact_file.read_bytes())
        except (OSError, ValidationError):
            return None
