"""The user's Hugging Face token: in the keychain on a Mac, and elsewhere in a private file. Blocks.

It goes to the Hub and nowhere else, not even to a paired Mac.
"""

import hashlib
import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, Protocol

from huggingface_hub import constants
from pydantic import Field

from thunderloom.domain.base import Frozen
from thunderloom.domain.problem import ThunderloomError
from thunderloom.protocol.home import Home
from thunderloom.protocol.stored import read_stored, write_stored

_TOKEN = re.compile(r"[\w.-]{8,1024}", re.ASCII)  # so it needs no quoting for `security`
_SERVICE = "Thunderloom-Hugging-Face"
_PROMPT_S = 120.0  # macOS may ask for the keychain to be unlocked


class Vault(Protocol):
    def read(self) -> str | None: ...

    def write(self, token: str | None) -> None: ...


def run_security(arguments: Sequence[str], typed: str = "") -> str:
    """What it printed, or nothing if it failed."""
    with suppress(OSError, subprocess.SubprocessError):
        command = ["/usr/bin/security", *arguments]
        return subprocess.run(
            command, input=typed, capture_output=True, text=True, timeout=_PROMPT_S, check=True
        ).stdout
    return ""


class Keychain:
    def __init__(self, account: str, run: Callable[..., str] = run_security) -> None:
        self._item = ("-s", _SERVICE, "-a", account)
        self._run = run

    def read(self) -> str | None:
        return self._run(["find-generic-password", *self._item, "-w"]).strip() or None

    def write(self, token: str | None) -> None:
        if token:  # typed to `security -i`, since any process can read a command line
            self._run(["-i"], f"add-generic-password -U {' '.join(self._item)} -w {token}\n")
        else:
            self._run(["delete-generic-password", *self._item])
        if self.read() != token:
            cause = "The keychain did not take the change."
            raise ThunderloomError.of("token", cause, "Unlock the login keychain, and try again.")


class _Kept(Frozen):
    version: Literal[1] = 1
    token: str = Field(repr=False)


class PrivateFile:
    def __init__(self, path: Path) -> None:
        self._path = path

    def read(self) -> str | None:
        with suppress(ThunderloomError):  # a damaged one is as none, and the next replaces it
            if kept := read_stored(self._path, _Kept):
                return kept.token
        return None

    def write(self, token: str | None) -> None:
        if token:
            write_stored(self._path, _Kept(token=token))
        else:
            self._path.unlink(missing_ok=True)


class HubToken:
    def __init__(self, home: Home) -> None:
        self._vault: Vault = PrivateFile(home.lasting / "hub-token.json")
        if sys.platform == "darwin":
            self._vault = Keychain(hashlib.sha256(bytes(home.lasting)).hexdigest()[:16])
        self._read: list[str | None] = []  # once, since the keychain may ask the user

    @property
    def kept(self) -> str | None:
        self._read = self._read or [self._vault.read()]
        return self._read[0]

    def keep(self, text: str | None) -> None:
        token = None if text is None else text.strip()
        if token is not None and not _TOKEN.fullmatch(token):
            fix = "Copy one from huggingface.co/settings/tokens. It starts with hf_."
            raise ThunderloomError.in_field("token", "That is not a Hugging Face token.", fix)
        self._vault.write(token)
        self._read = [token]

    def for_requests(self) -> str | None:
        """The one that is kept, or else that of `HF_TOKEN` or `hf auth login`."""
        if self.kept or constants.HF_HUB_DISABLE_IMPLICIT_TOKEN:
            return self.kept
        from huggingface_hub import get_token  # slow to import

        return get_token()
