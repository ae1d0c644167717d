"""`make linux-app`: the Linux bundle, unpacked from its archive and used as an installed copy.

It runs from a read-only mount, since root ignores permissions, under a name with a space. Its PATH
is empty, this clone is hidden from it, and its network has only loopback.
"""

import asyncio
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from bundler.shell import remove
from bundler.target import ROOT, VARIANTS, Target
from tests.packaging.damage import linked_copy, set_key
from tests.support.cluster import eventually
from thunderloom import __version__
from thunderloom.protocol.bundle import BUILD_KEY, Bundle
from thunderloom.protocol.home import Home

pytestmark = pytest.mark.timeout(600)

_CONFINE = """
mount --bind {apps} {apps} && mount -o remount,bind,ro {apps} && mount -t tmpfs none {clone} &&
ip link set lo up && exec env -i "$@"
"""


@dataclass(frozen=True)
class Installed:
    target: Target
    bundle: Bundle
    user: Path  # the home folder

    def command(self, *words, **variables):
        quoted = {
            "apps": shlex.quote(str(self.bundle.path.parent)),
            "clone": shlex.quote(str(ROOT)),
        }
        variables |= {
            "HOME": self.user,
            "PATH": self.user / "nothing",
            "PYTHONHOME": self.user,  # as another Python might leave it
            "THUNDERLOOM_HOME": self.user / "state",
            "THUNDERLOOM_HOST": "127.0.0.1",
        }
        confine = ["unshare", "--map-root-user", "--mount", "--net", "sh", "-c"]
        settings = [f"{name}={value}" for name, value in variables.items()]
        return [*confine, _CONFINE.format(**quoted), "sh", *settings, *map(str, words)]

    def run(self, *words, **variables):
        command = self.command(*words, **variables)
        return subprocess.run(command, cwd=self.user, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module", params=os.environ.get("VARIANTS", " ".join(VARIANTS)).split())
def unpacked(request, tmp_path_factory):
    target = Target("linux-64", VARIANTS[request.param])
    apps = tmp_path_factory.mktemp("installed") / "My Applications"
    subprocess.run(["unzip", "-q", target.package(".zip"), "-d", apps], check=True)
    yield target, Bundle(apps / "Thunderloom.app")
    remove([apps])


@pytest.fixture
def app(unpacked, tmp_path):
    return Installed(*unpacked, tmp_path)


@pytest.fixture(scope="module")
def display():
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "1440x900x24"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        yield f":{server.stdout.readline().strip()}"
        server.terminate()


def test_the_folder_is_read_only_even_for_root(app):
    done = app.run(app.bundle.interpreter, "-c", "import sys; open(sys.prefix + '/new', 'w')")
    assert "Read-only file system" in done.stderr


def test_a_link_to_the_launcher_is_the_command(app):
    (link := app.user / "thunderloom").symlink_to(app.bundle.launcher)
    (app.user / "typer.py").write_text("raise SystemExit('The current folder was searched.')")
    assert app.run(link, "--version", PYTHONPATH=app.user).stdout == f"{__version__}\n"
    mistake = app.run(link, "-c", "print(1)")
    assert (mistake.returncode, mistake.stdout) == (2, "")
    assert "Usage: thunderloom " in mistake.stderr


def test_the_self_test_passes(app):
    done = app.run(app.bundle.launcher, "doctor", "--self-test", "--report", "report.txt")
    assert done.returncode == 0, done.stdout + done.stderr
    report = (app.user / "report.txt").read_text()
    assert f"(build {app.bundle.build()})" in report
    assert "ok   Window" in report
    assert report.count("tokens as mlx-lm") == 3
    assert "ok   Picture" in report


def test_with_no_arguments_it_opens_the_window_which_starts_an_agent(app, display):
    home = Home(app.user / "state")
    with subprocess.Popen(
        app.command(app.bundle.launcher, DISPLAY=display), cwd=app.user
    ) as window:
        try:
            asyncio.run(eventually(home.contact, timeout_s=120))
            agent = psutil.Process(home.contact().pid)
            executables = {agent.exe(), psutil.Process(window.pid).exe()}
            agent.terminate()
        finally:
            window.send_signal(signal.SIGTERM)
    assert window.returncode == 0
    assert executables == {str(app.bundle.launcher)}


def test_an_agent_restarts_from_the_bundle_that_replaces_its_own(app):
    home = Home(app.user / "state")

    def wait_for(build):
        asyncio.run(eventually(lambda: (now := home.contact()) and now.origin.build == build, 120))

    with subprocess.Popen(app.command(app.bundle.launcher, "agent"), cwd=app.user) as agent:
        try:
            wait_for(app.bundle.build())
            newer = linked_copy(app.bundle, app.user / "Downloads")
            set_key(BUILD_KEY, "newer", newer)
            remove([app.bundle.path])
            newer.path.rename(app.bundle.path)
            wait_for("newer")
        finally:
            agent.terminate()


def test_every_screen_opens_on_the_bundles_own_python_and_qt(app, display, smollm_folder):
    script = shutil.copy(Path(__file__).with_name("every_screen.py"), app.user)
    (pictures := app.user / "screens").mkdir()
    done = app.run(app.bundle.interpreter, script, smollm_folder, pictures, DISPLAY=display)
    remove([kept := app.target.bundle.path.with_name("screens")])
    shutil.copytree(pictures, kept)
    assert done.returncode == 0, done.stderr

    tour = json.loads(done.stdout)
    assert (tour["platform"], tour["complaints"]) == ("xcb", [])
    assert {"SHOW_PLACEMENT", "SHOW_MODELS", "SETTINGS", "SELF_TEST"} <= set(tour["seen"])
    ours = [name for name in tour["files"] if re.search(r"python|Qt|mlx|libssl", Path(name).name)]
    assert ours
    assert [name for name in ours if not name.startswith(str(app.bundle.path))] == []
