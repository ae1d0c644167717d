import asyncio
from contextlib import ExitStack

import pytest
from PySide6.QtCore import QEvent

from tests.app.driving import until
from tests.support.cluster import forget_models, running_agents
from thunderloom.protocol.client import Client
from thunderloom_app.state.app_state import AppState
from thunderloom_app.views.chat.markdown_view import MarkdownView
from thunderloom_app.views.window.main_window import MainWindow


@pytest.fixture
def start_agents(tmp_path):
    with ExitStack() as stack:
        yield lambda *names: stack.enter_context(running_agents(tmp_path, names))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Two paired agents, Studio and mini, shared by a module. Yields Studio's state folder."""

    async def pair(studio, mini):
        async with Client(studio.home) as here, Client(mini.home) as there:
            status = await there.status()
            await here.pair(status.this_mac.address, status.pairing_code)
            await here.wait_for(lambda status: sum(node.online for node in status.nodes) == 2)

    with running_agents(tmp_path_factory.mktemp("cluster"), ["Studio", "mini"]) as agents:
        asyncio.run(pair(*agents))
        yield agents[0].home


@pytest.fixture
def open_window(qapp):
    """Opens a window on a state folder. Its state is `window.state`."""
    windows = []

    def open_on(home, local_nodes=0, has_dock=False, connect=True):
        state = AppState(home, local_nodes)
        window = MainWindow(state, has_dock=has_dock)
        windows.append(window)
        window.resize(1100, 700)
        window.show()
        if connect:
            state.start()
            until(lambda: state.agent.phase != "starting")
        return window

    yield open_on
    for window in windows:
        window.state.close()
        window.deleteLater()
    qapp.sendPostedEvents(None, QEvent.Type.DeferredDelete)


@pytest.fixture
def markdown_view(qapp):
    """Held until teardown. `qtbot` holds widgets weakly, so one can be collected inside a slot."""
    view = MarkdownView()
    yield view
    view.deleteLater()
    qapp.sendPostedEvents(None, QEvent.Type.DeferredDelete)


async def forget(home):
    async with Client(home) as client:
        await forget_models(client)


@pytest.fixture
def window(open_window, cluster):
    """A window on the module's cluster, which remembers nothing from earlier tests."""
    for name in ("window.json", "layout.json", "plans.json", "planner.json", "chats.sqlite"):
        (cluster.path / name).unlink(missing_ok=True)
    asyncio.run(forget(cluster))
    return open_window(cluster)
