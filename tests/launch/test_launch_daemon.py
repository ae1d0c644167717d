"""The agent as a launchd daemon, with sudo and launchctl imitated."""

import getpass
import plistlib
import shutil
from pathlib import Path

import pytest

from thunderloom.domain.problem import ThunderloomError
from thunderloom.launch.launch_daemon import LaunchDaemon
from thunderloom.protocol.bundle import Bundle
from thunderloom.protocol.home import Home


class FakeLaunchd:
    """It refuses a job twice, a file that is not root's alone, and the removal of no job."""

    def __init__(self):
        self.jobs, self._protected = {}, set()

    def run(self, tool, verb, target):
        assert (tool, verb) == ("/bin/launchctl", "print")
        return f"{target} = {{}}" if target in self.jobs else ""

    def sudo(self, tool, *arguments):
        match Path(tool).name, *arguments:
            case "install", "-o", "root", "-g", "wheel", "-m", "644", source, target:
                self._protected.add(shutil.copy(source, target))
            case "launchctl", "bootstrap", "system", path if path in self._protected:
                job = plistlib.loads(Path(path).read_bytes())
                assert self.jobs.setdefault(f"system/{job['Label']}", job) is job
            case "launchctl", "bootout", target:
                del self.jobs[target]
            case "rm", path:
                Path(path).unlink()
            case refused:
                raise AssertionError(refused)


async def test_the_daemon_runs_the_apps_agent_as_the_user_and_can_be_removed(tmp_path, monkeypatch):
    app, launchd = Bundle(Path("/Applications/Thunderloom.app")), FakeLaunchd()
    monkeypatch.setattr(Bundle, "running", lambda: app)
    daemon = LaunchDaemon(tmp_path, Home(tmp_path / "state"), launchd.run, launchd.sudo)
    for _ in range(2):
        await daemon.turn_on()
    (job,) = launchd.jobs.values()
    assert daemon.is_on
    assert job["ProgramArguments"] == [str(app.launcher), "agent"]
    assert job["UserName"] == getpass.getuser()
    assert job["EnvironmentVariables"]["THUNDERLOOM_HOME"] == str(tmp_path / "state")
    for _ in range(2):
        daemon.turn_off()
    assert (daemon.is_on, launchd.jobs, list(tmp_path.glob("*.plist"))) == (False, {}, [])


@pytest.mark.parametrize(
    ("platform", "fix"), [("linux", "service manager"), ("darwin", "without sudo")]
)
def test_it_is_refused_off_a_mac_and_for_root(tmp_path, monkeypatch, platform, fix):
    monkeypatch.setattr("sys.platform", platform)
    monkeypatch.setattr("os.geteuid", lambda: 0)
    with pytest.raises(ThunderloomError, match=fix):
        LaunchDaemon.on_this_mac(Home(tmp_path))
