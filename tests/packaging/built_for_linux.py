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
import sqlite3
import subprocess
from contextlib import closing
from dataclasses import dataclass
from importlib.metadata import PathDistribution
from pathlib import Path

import psutil
import pytest

from bundler.shell import remove
from bundler.target import ROOT, VARIANTS, Target, site_packages
from tests.attachments.test_documents import PDF
from tests.embeddings.checkpoints import MINILM, TEXTS
from tests.embeddings.reference import least_cosine, reference
from tests.packaging.damage import linked_copy, set_key
from tests.stored import test_released_files as released
from tests.support.cluster import eventually
from tests.support.real_models import downloaded
from tests.support.vision_models import save_vision_model
from thunderloom import __version__
from thunderloom.domain.status import Status
from thunderloom.protocol.bundle import BUILD_KEY, Bundle
from thunderloom.protocol.home import Home
from thunderloom.protocol.migrations import migrate_json
from thunderloom_app.state.chat.chat import Chat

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

    def output(self, *words):
        done = self.run(*words)
        assert done.returncode == 0, done.stderr
        return done.stdout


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


def test_it_answers_about_a_photo_from_a_phone(app):
    model = save_vision_model(app.user / "model", "smolvlm")
    photo = shutil.copy(ROOT / "tests/attachments/rotated.heic", app.user)
    asked = "--prompt", "What?", "--image", photo, "--max-tokens", 3, "--json"
    result = json.loads(app.output(app.bundle.launcher, "run", model, *asked))
    assert result["prompt_tokens"] > 2 * 16  # a tile and an overview
    assert result["token_ids"]


def test_it_embeds_a_text(app):
    script = """
import asyncio, json, sys
from thunderloom.client import EmbedRequest
from thunderloom.launch.connect import connect
from thunderloom.protocol.home import Home

async def main(model, *texts):
    async with connect(Home.default()) as agent:
        print(json.dumps(await agent.client.embed(EmbedRequest(model=model, texts=texts))))

asyncio.run(main(*sys.argv[1:]))
"""
    vectors = app.output(app.bundle.interpreter, "-c", script, downloaded(MINILM), TEXTS[0])
    assert least_cosine(json.loads(vectors), reference(MINILM)[:1]) > 0.999


def test_the_pruned_libraries_still_work_and_have_their_licences(app):
    script = f"""
import importlib, json, pathlib, pkgutil, mlx_vlm.models, mlx_vlm.speculative.drafters as drafters
from thunderloom.attachments.documents import document_text
from thunderloom_app.state.manual import write_manual
from thunderloom_app.state.chat.maths import typeset

failures = {{}}
for package in (mlx_vlm.models, drafters):
    for module in pkgutil.iter_modules(package.__path__, package.__name__ + "."):
        try:
            importlib.import_module(module.name)
        except ImportError as error:
            failures[module.name] = error.name or str(error)
assert document_text("a.pdf", {PDF!r}) == "Hello PDF"
assert typeset("x^2", 12, "black", is_display=False)
assert "getting-started.html" in write_manual(pathlib.Path("manual")).read_text("utf-8")
print(json.dumps(failures))
"""
    failures = json.loads(app.output(app.bundle.interpreter, "-c", script))
    assert {k: v for k, v in failures.items() if re.search("mlx_vlm|transformers", v)} == {}
    titles = re.findall(r"^(\S+) \S+\n=+$", app.bundle.licences.read_text(), re.MULTILINE)
    wheels = site_packages(app.bundle).glob("*.dist-info")
    assert {PathDistribution(each).name for each in wheels} <= set(titles)


def test_what_the_last_release_stored_opens_whole(app):
    state = shutil.copytree(released.SAMPLES / "0.1.0", app.user / "state")
    kinds = {
        str(next(state.glob(pattern))): f"{kind.__module__}:{kind.__name__}"
        for pattern, kind in released.FORMATS.items()
    }
    script = """
import json, pathlib, pkgutil, sys
from thunderloom.protocol.stored import read_stored
from thunderloom_app.state.chat.store import ChatStore

kinds, store = json.loads(sys.argv[1]), ChatStore(pathlib.Path("state/chats.sqlite"))
files = {name: read_stored(pathlib.Path(name), pkgutil.resolve_name(kinds[name])) for name in kinds}
chats = {entry.id: store.load(entry.id) for entry in store.search()}
print(json.dumps({key: value.model_dump(mode="json") for key, value in (files | chats).items()}))
"""
    with closing(sqlite3.connect(state / "chats.sqlite")) as database:
        chats = dict(database.execute("SELECT id, body FROM chats"))
    stored = {name: json.loads(Path(name).read_bytes()) for name in kinds}
    opened = json.loads(app.output(app.bundle.interpreter, "-c", script, json.dumps(kinds)))
    for name, document in stored.items():
        migrated = migrate_json(Path(name).name, document)
        assert released.leaves(migrated) <= released.leaves(opened[name])
    for key, body in chats.items():
        released.assert_opens_whole(json.loads(body), Chat.model_validate(opened[key]))

    for name in ("origin.json", "library.json"):  # they name another computer, and its disk
        (state / name).unlink()
    script = """
import asyncio
from thunderloom.launch.connect import connect
from thunderloom.protocol.home import Home

async def main():
    async with connect(Home.default()) as agent:
        print((await agent.client.wait_for(lambda status: status.deployments)).model_dump_json())

asyncio.run(main())
"""
    status = Status.model_validate_json(app.output(app.bundle.interpreter, "-c", script))
    assert [node.name for node in status.nodes] == ["Studio", "mini", "Büro"]
    assert [(d.model, str(d.plan)) for d in status.deployments] == [(released.MODEL, released.PLAN)]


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
