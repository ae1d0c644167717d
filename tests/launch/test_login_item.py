"""Start at login, with macOS's tools imitated."""

import configparser
import os
import plistlib
import shlex
from functools import partial
from pathlib import Path

import pytest

from tests.support.cluster import in_process
from thunderloom.cli import this_mac
from thunderloom.domain.problem import ThunderloomError
from thunderloom.launch.app_command import app_command
from thunderloom.launch.login_item import Autostart, LaunchAgent
from thunderloom.protocol.bundle import Bundle

APP = Bundle(Path("/Applications/Thunder & Loom.app"))


class FakeTools:
    def __init__(self, auto_login="", file_vault=False, disabled=False, stays_disabled=False):
        self.auto_login, self.file_vault = auto_login, file_vault
        self.disabled, self.stays_disabled = disabled, stays_disabled

    def __call__(self, tool, *arguments):
        match Path(tool).name, arguments[0]:
            case "launchctl", "enable":
                assert arguments[1] == f"gui/{os.getuid()}/app.thunderloom.Thunderloom.login"
                self.disabled = self.stays_disabled
                return ""
            case "launchctl", "print-disabled":
                state = "disabled" if self.disabled else "enabled"
                own = f'"app.thunderloom.Thunderloom.login" => {state}'
                return f'disabled services = {{\n\t"com.apple.Siri.agent" => disabled\n\t{own}\n}}'
            case "defaults", "read":
                return self.auto_login
            case "id", "-un":
                return "ada\n"
            case "fdesetup", "isactive":
                return "true\n" if self.file_vault else ""


def test_the_job_opens_the_app_in_the_background_and_keeps_its_state_folder(tmp_path, monkeypatch):
    item = LaunchAgent(tmp_path / "LaunchAgents", APP, FakeTools())
    assert not item.read().is_on
    item.turn_on()
    (path,) = (tmp_path / "LaunchAgents").iterdir()
    job = plistlib.loads(path.read_bytes())
    assert path.name == f"{job['Label']}.plist"
    assert Path(job["ProgramArguments"][0]).name == "Thunderloom"  # its name in Login Items
    opened = []
    monkeypatch.setattr(Bundle, "running", lambda: APP)
    monkeypatch.setattr(this_mac, "app_command", partial(app_command, platform="darwin"))
    monkeypatch.setattr(os, "execv", lambda _, command: opened.extend(command))
    in_process(*job["ProgramArguments"][1:])
    assert opened == ["/usr/bin/open", "-n", "-g", "-a", str(APP.path), "--args", "--background"]
    path.write_bytes(plistlib.dumps(job | {"ProgramArguments": opened}))  # as 0.1.0 stored it
    assert job["EnvironmentVariables"]["THUNDERLOOM_HOME"] == os.environ["THUNDERLOOM_HOME"]
    assert job["RunAtLoad"]
    assert item.read().is_on
    item.turn_off()
    item.turn_off()
    assert not path.exists()


def test_it_is_off_if_the_job_is_damaged_disabled_or_for_an_app_elsewhere(tmp_path):
    tools = FakeTools(disabled=True)
    item = LaunchAgent(tmp_path, APP, tools)
    item.turn_on()
    assert item.read().is_on
    assert not LaunchAgent(tmp_path, Bundle(Path("/Moved.app")), tools).read().is_on
    assert not LaunchAgent(tmp_path, APP, FakeTools(disabled=True)).read().is_on
    (path,) = tmp_path.glob("*.plist")
    path.write_bytes(path.read_bytes()[:200])
    assert not item.read().is_on


@pytest.mark.parametrize(
    ("folder", "bundle", "tools", "fix"),
    [
        ("", APP, FakeTools(stays_disabled=True), "Login Items"),
        ("", Bundle(Path("/var/T/AppTranslocation/1F/d/Thunderloom.app")), FakeTools(), "Drag it"),
        ("file/below", APP, FakeTools(), "folder is yours"),
    ],
)
def test_a_refusal_says_what_to_do(tmp_path, folder, bundle, tools, fix):
    (tmp_path / "file").touch()
    item = LaunchAgent(tmp_path / folder, bundle, tools)
    with pytest.raises(ThunderloomError, match=fix):
        item.turn_on()
    assert not item.read().is_on


@pytest.mark.parametrize(
    ("tools", "advice"),
    [
        (FakeTools(auto_login="ada\n"), "needs no screen"),
        (FakeTools(auto_login="grace\n"), "thunderloom daemon on"),
        (FakeTools(file_vault=True), "turn off FileVault"),
        (lambda *_: "", "thunderloom daemon on"),
    ],
)
def test_advice_for_a_mac_with_no_screen_suits_that_mac(tmp_path, tools, advice):
    assert advice in LaunchAgent(tmp_path, APP, tools).read().advice


def test_a_desktop_entry_keeps_an_awkward_folder_whole(tmp_path, monkeypatch):
    monkeypatch.setenv("THUNDERLOOM_HOME", folder := '/srv/my "50%" state')
    Autostart(tmp_path).turn_on()
    entry = configparser.ConfigParser(interpolation=None)
    entry.read(tmp_path.glob("*.desktop"))
    words = shlex.split(entry["Desktop Entry"]["Exec"].replace("\\\\", "\\").replace("%%", "%"))
    assert (words[1], words[-1]) == (f"THUNDERLOOM_HOME={folder}", "--background")
