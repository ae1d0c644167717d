import hashlib
import subprocess
import sys
import threading

import pytest
from keyring.backends.macOS import Keyring
from keyring.errors import KeyringLocked, PasswordDeleteError

from tests.support.fake_hub import TOKEN
from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.hub import token_storage
from thunderloom.models.hub.token_storage import HubToken, Keychain, MacStorage, PrivateFile
from thunderloom.protocol.home import Home


class FakeKeyring:
    """Behaves like keyring's macOS backend, including its errors."""

    def __init__(self, is_locked=False):
        self.items = {}
        self.is_locked = is_locked

    def get_password(self, service, account):
        self._require_unlocked()
        return self.items.get((service, account))

    def set_password(self, service, account, password):
        self._require_unlocked()
        self.items[service, account] = password

    def delete_password(self, service, account):
        if self.is_locked or self.items.pop((service, account), None) is None:
            raise PasswordDeleteError

    def _require_unlocked(self):
        if self.is_locked:
            raise KeyringLocked


def test_the_keychain_saves_and_forgets_a_token():
    keyring = FakeKeyring()
    keychain = Keychain("account", lambda: keyring)
    keychain.write(TOKEN)
    assert keychain.read() == TOKEN
    for _ in range(2):
        keychain.write(None)
        assert (keychain.read(), keyring.items) == (None, {})


def test_the_service_and_account_names_are_stable(tmp_path, monkeypatch):
    """A token that is already in the keychain is found only under these names."""
    account = hashlib.sha256(bytes(tmp_path)).hexdigest()[:16]
    items = {("Thunderloom-Hugging-Face", account): TOKEN}
    monkeypatch.setattr(Keyring, "get_password", lambda _, *names: items.get(names))
    monkeypatch.setattr(sys, "platform", "darwin")
    assert HubToken(Home(tmp_path)).saved == TOKEN


@pytest.mark.parametrize("token", [TOKEN, None])
def test_a_locked_keychain_has_no_token_and_refuses_changes(token):
    keychain = Keychain("account", lambda: FakeKeyring(is_locked=True))
    assert keychain.read() is None
    with pytest.raises(ThunderloomError, match="Unlock the login keychain"):
        keychain.write(token)


def test_a_keychain_that_is_unlocked_later_is_read_again_but_not_at_every_call(monkeypatch):
    keyring = FakeKeyring(is_locked=True)
    keyring.items["Thunderloom-Hugging-Face", "account"] = TOKEN
    patient, eager = (Keychain("account", lambda: keyring) for _ in range(2))
    assert patient.read() is None
    monkeypatch.setattr(token_storage, "_RETRY_S", 0)
    assert eager.read() is None
    keyring.is_locked = False
    assert (patient.read(), eager.read()) == (None, TOKEN)


def test_over_ssh_a_private_file_stands_in_for_a_locked_keychain(tmp_path, monkeypatch):
    keyring, path = FakeKeyring(is_locked=True), tmp_path / "hub-token.json"
    storage = MacStorage(Keychain("account", lambda: keyring), PrivateFile(path))
    monkeypatch.delenv("SSH_CONNECTION", raising=False)
    with pytest.raises(ThunderloomError, match="Unlock"):
        storage.write(TOKEN)
    monkeypatch.setenv("SSH_CONNECTION", "127.0.0.1 1 127.0.0.1 22")
    storage.write(TOKEN)
    assert (storage.read(), path.stat().st_mode & 0o777) == (TOKEN, 0o600)
    keyring.is_locked = False
    storage.write(TOKEN)
    assert (storage.read(), path.exists()) == (TOKEN, False)


def test_an_unanswered_keychain_prompt_times_out(monkeypatch):
    monkeypatch.setattr(token_storage, "_PROMPT_S", 0.01)
    keyring, answered = FakeKeyring(), threading.Event()
    keyring.get_password = lambda *_: answered.wait()
    assert Keychain("account", lambda: keyring).read() is None
    answered.set()


def test_keyring_and_hf_api_are_imported_only_when_needed():
    imports = "thunderloom.models.hub.client, thunderloom.models.hub.search"
    code = f"import sys, {imports}; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"keyring", "huggingface_hub.hf_api"} & set(modules)


@pytest.mark.parametrize("typed", ["", "hf_", "hf_aaaaaaaa -A", "hf_aaaaaaaa\nlock-keychain"])
def test_text_that_is_not_a_token_is_refused(tmp_path, typed):
    with pytest.raises(ThunderloomError, match="not a Hugging Face token"):
        HubToken(Home(tmp_path)).save(typed)
