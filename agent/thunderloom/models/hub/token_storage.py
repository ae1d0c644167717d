"""The user's Hugging Face token: in the keychain on a Mac, and elsewhere in a private file. Blocks.

It goes to the Hub and nowhere else, not even to a paired Mac.
"""

import hashlib
import math
import os
import re
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol, TypeVar

from huggingface_hub import constants
from pydantic import Field

from thunderloom.domain.base import Frozen
from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.hub.daemon_thread import in_daemon_thread
from thunderloom.protocol.home import HEADLESS_VARIABLE, Home
from thunderloom.protocol.stored import read_stored, stored_as, write_stored

if TYPE_CHECKING:
    from keyring.backend import KeyringBackend

_TOKEN = re.compile(r"[\w.-]{8,1024}", re.ASCII)
_SERVICE = "Thunderloom-Hugging-Face"
_PROMPT_S = 120.0  # macOS may ask for the keychain to be unlocked
_RETRY_S = 60.0

T = TypeVar("T")


class TokenStorage(Protocol):
    def read(self) -> str | None: ...

    def write(self, token: str | None) -> None: ...


def macos_keyring() -> "KeyringBackend":
    """The backend is named explicitly, so that a user's keyring settings cannot replace it."""
    from keyring.backends.macOS import Keyring  # slow to import

    return Keyring()  # type: ignore[no-untyped-call]


class Keychain:
    def __init__(
        self, account: str, backend: Callable[[], "KeyringBackend"] = macos_keyring
    ) -> None:
        self._account = account
        self._backend = backend
        self._answer: list[str | None] | None = None  # kept, since each read may prompt the user
        self._next_try_s = -math.inf

    def read(self) -> str | None:
        """A refusal is not final, since the keychain may be unlocked later."""
        if self._answer is None and time.monotonic() >= self._next_try_s:
            self._answer = self._try(
                lambda keyring: [keyring.get_password(_SERVICE, self._account)]
            )
            self._next_try_s = time.monotonic() + _RETRY_S
        return (self._answer[0] or None) if self._answer else None

    def write(self, token: str | None) -> None:
        if token:
            is_done = self._try(lambda keyring: self._set(keyring, token))
        else:
            is_done = self._try(self._delete)
        if not is_done:
            cause = "The keychain did not accept the change."
            fix = (
                "Unlock the login keychain, and try again. "
                f"If that fails, delete {_SERVICE} in Keychain Access."
            )
            raise ThunderloomError.of("token", cause, fix)
        self._answer = [token]

    def _set(self, keyring: "KeyringBackend", token: str) -> bool:
        keyring.set_password(_SERVICE, self._account, token)
        return True

    def _delete(self, keyring: "KeyringBackend") -> bool:
        """keyring raises the same error for a missing item as for a failure, so look first."""
        if keyring.get_password(_SERVICE, self._account) is not None:
            keyring.delete_password(_SERVICE, self._account)
        return True

    def _try(self, call: Callable[["KeyringBackend"], T]) -> T | None:
        """None if the keychain refused, or if nobody answered its prompt in time."""
        from keyring.errors import KeyringError

        with suppress(KeyringError, TimeoutError):
            return in_daemon_thread(lambda: call(self._backend())).result(_PROMPT_S)
        return None


@stored_as("hub-token.json")
class _StoredToken(Frozen):
    version: Literal[1] = 1
    token: str = Field(repr=False)


class PrivateFile:
    def __init__(self, path: Path) -> None:
        self._path = path

    def read(self) -> str | None:
        with suppress(ThunderloomError):  # a damaged file counts as no token
            if stored := read_stored(self._path, _StoredToken):
                return stored.token
        return None

    def write(self, token: str | None) -> None:
        if token:
            write_stored(self._path, _StoredToken(token=token))
        else:
            self._path.unlink(missing_ok=True)


class MacStorage:
    """The keychain. With nobody at the screen to unlock it, a private file stands in."""

    def __init__(self, keychain: Keychain, file: PrivateFile) -> None:
        self._keychain = keychain
        self._file = file

    def read(self) -> str | None:
        return self._file.read() or self._keychain.read()

    def write(self, token: str | None) -> None:
        if token is None:
            self._file.write(None)
        try:
            self._keychain.write(token)
        except ThunderloomError:
            if token is None or not {"SSH_CONNECTION", HEADLESS_VARIABLE} & os.environ.keys():
                raise
            self._file.write(token)
        else:
            self._file.write(None)


class HubToken:
    def __init__(self, home: Home) -> None:
        file = PrivateFile(home.settings_folder / "hub-token.json")
        self._storage: TokenStorage = file
        if sys.platform == "darwin":
            account = hashlib.sha256(bytes(home.settings_folder)).hexdigest()[:16]
            self._storage = MacStorage(Keychain(account), file)

    @property
    def saved(self) -> str | None:
        return self._storage.read()

    def save(self, text: str | None) -> None:
        token = None if text is None else text.strip()
        if token is not None and not _TOKEN.fullmatch(token):
            fix = "Copy one from huggingface.co/settings/tokens. It starts with hf_."
            raise ThunderloomError.in_field("token", "That is not a Hugging Face token.", fix)
        self._storage.write(token)

    def for_requests(self) -> str | None:
        """For this Mac's own: the saved token, or else that of `HF_TOKEN` or `hf auth login`."""
        if self.saved or constants.HF_HUB_DISABLE_IMPLICIT_TOKEN:
            return self.saved
        from huggingface_hub import get_token  # slow to import

        return get_token()
