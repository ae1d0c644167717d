"""The user's Hugging Face token: in the keychain on a Mac, and elsewhere in a private file. Blocks.

It goes to the Hub and nowhere else, not even to a paired Mac.
"""

import hashlib
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol, TypeVar

from huggingface_hub import constants
from pydantic import Field

from thunderloom.domain.base import Frozen
from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.hub.daemon_thread import in_daemon_thread
from thunderloom.protocol.home import Home
from thunderloom.protocol.stored import read_stored, stored_as, write_stored

if TYPE_CHECKING:
    from keyring.backend import KeyringBackend

_TOKEN = re.compile(r"[\w.-]{8,1024}", re.ASCII)
_SERVICE = "Thunderloom-Hugging-Face"
_PROMPT_S = 120.0  # macOS may ask for the keychain to be unlocked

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

    def read(self) -> str | None:
        return self._try(lambda keyring: keyring.get_password(_SERVICE, self._account)) or None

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


class HubToken:
    def __init__(self, home: Home) -> None:
        self._storage: TokenStorage = PrivateFile(home.settings_folder / "hub-token.json")
        if sys.platform == "darwin":
            self._storage = Keychain(hashlib.sha256(bytes(home.settings_folder)).hexdigest()[:16])
        self._cached: list[str | None] = []  # read once, since the keychain may prompt the user

    @property
    def saved(self) -> str | None:
        self._cached = self._cached or [self._storage.read()]
        return self._cached[0]

    def save(self, text: str | None) -> None:
        token = None if text is None else text.strip()
        if token is not None and not _TOKEN.fullmatch(token):
            fix = "Copy one from huggingface.co/settings/tokens. It starts with hf_."
            raise ThunderloomError.in_field("token", "That is not a Hugging Face token.", fix)
        self._storage.write(token)
        self._cached = [token]

    def for_requests(self) -> str | None:
        """For this Mac's own: the saved token, or else that of `HF_TOKEN` or `hf auth login`."""
        if self.saved or constants.HF_HUB_DISABLE_IMPLICIT_TOKEN:
            return self.saved
        from huggingface_hub import get_token  # slow to import

        return get_token()
