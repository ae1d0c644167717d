import gc
import os
import signal
import sys

# Set before anything imports Qt or starts an agent: all traffic stays on loopback.
os.environ["THUNDERLOOM_HOST"] = "127.0.0.1"
os.environ["QT_QPA_PLATFORM"] = "offscreen"
os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["THUNDERLOOM_CPU_ONLY"] = "1"  # where float32 gives the exact tokens of the references
if hasattr(os, "SCHED_BATCH"):  # or on a full machine MLX's threads swap places at every operation
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))

from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.real_models import SMOLLM, downloaded
from thunderloom.engine.patches.openblas import load_openblas

load_openblas()
if sys.platform == "darwin":
    import mlx.core as mx

    mx.set_default_device(mx.cpu)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

pytest_plugins = ["tests.support.cluster_fixtures"]

_SHARED_CLUSTERS = {"cluster_home", "served"}  # fixtures that last for the session
_SLOWEST_FOLDERS = ["deploy", "cluster", "soak", "app", "cli", "store", "daemon", "api", "engine"]


def pytest_addoption(parser):
    parser.addoption("--sweep", action="store_true", help="also run the cases marked `sweep`")


def pytest_configure(config):
    # A shell's background job ignores Ctrl-C, and the commands under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config.addinivalue_line("markers", "sweep: one of many like cases, left to `make sweep`")
    if not config.getoption("sweep"):
        import mlx.core as mx

        # On a CPU, each fused kernel costs a run of the C++ compiler. Workers still fuse theirs.
        mx.disable_compile()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """A process takes a file at a time, or all that share a cluster. The slow ones go first."""
    if not config.getoption("sweep"):
        _deselect_sweep_cases(config, items)
    clusters = {
        item.path: name for item in items for name in _SHARED_CLUSTERS & {*item.fixturenames}
    }
    for item in items:
        group = clusters.get(item.path, str(item.path.relative_to(config.rootpath)))
        item.add_marker(pytest.mark.xdist_group(group))
    places = {folder: place for place, folder in enumerate(_SLOWEST_FOLDERS)}
    items.sort(key=lambda item: places.get(_folder(item), len(places)))
    items.sort(key=lambda item: clusters.get(item.path) != "cluster_home")  # the longest group


def _deselect_sweep_cases(config, items):
    swept = [item for item in items if item.get_closest_marker("sweep")]
    config.hook.pytest_deselected(items=swept)
    items[:] = [item for item in items if not item.get_closest_marker("sweep")]
    if unrun := {item.function for item in swept} - {item.function for item in items}:
        names = ", ".join(sorted(function.__name__ for function in unrun))
        raise pytest.UsageError(f"Every test needs a case that runs without --sweep: {names}")


def _folder(item):
    return item.path.relative_to(Path(__file__).parent).parts[0]


def pytest_collection_finish():
    """The libraries' objects last for ever, and would slow every collection of garbage."""
    gc.freeze()


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch):
    """No test can reach the developer's own agent or chats."""
    monkeypatch.setenv("THUNDERLOOM_HOME", str(tmp_path / "home"))


@pytest.fixture(scope="session")
def smollm_folder():
    return downloaded(SMOLLM)


@pytest.fixture(scope="session")
def smollm(smollm_folder):
    return SMOLLM


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory, smollm_folder):
    """A folder with a random six-layer llama that speaks with SmolLM2's tokenizer."""
    from tests.support.checkpoints import TINY_LLAMA, write_checkpoint

    folder = tmp_path_factory.mktemp("models") / "tiny-llama"
    return write_checkpoint(folder, TINY_LLAMA, tokenizer_from=smollm_folder)
