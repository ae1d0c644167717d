"""The user actions that the window benchmark scripts."""

import math
import sys
import time

import psutil
from PySide6.QtCore import QEventLoop, QPointF, Qt, QTimer

from tests.app.driving import TIMEOUT_S, MouseDrag, layer_point
from tests.benchmarks.window.fake_agent import NODES, TOKENS_PER_S
from tests.benchmarks.window.replies import block
from tests.support.chats import chat_of
from thunderloom.domain.metrics import MAX_SAMPLES
from thunderloom_app.state.chat.store import ChatStore
from thunderloom_app.state.chat.turn import Draft
from thunderloom_app.views.commands import Command

_CHATS = 1000
_TICK_MS = 16  # a mouse's polling interval
_WARM_UP_MINUTES = 10
_MAX_GROWTH_MB = 10


def save_chats(home):
    """Save 1,000 chats, of which the newest has 100 turns."""
    store, reply = ChatStore(home.path / "chats.sqlite"), block("prose", 200) + block("code", 100)
    store.save_all(
        chat_of(*[f"Question {n}", reply] * (50 if n == _CHATS else 1), updated_s=time.time())
        for n in range(1, _CHATS + 1)
    )


def play(window, begin):
    """Run every scene, calling `begin` with its name first."""
    state, history = window.state, window.chat.history_list
    connect(window, lambda: begin("Taking in 12,000 earlier samples"))
    state.conversation.send(Draft(text="Tell me everything."))
    for name, tokens in (
        ("1 to 1,000", 1000),
        ("1,001 to 9,000", 9000),
        ("9,001 to 10,000", 10_000),
    ):
        begin(f"A reply's tokens {name}")
        run_until(lambda tokens=tokens: generated_tokens(window) >= tokens)
    run_until(lambda: state.conversation.reply is None)

    begin("Dragging on the board, during a reply")
    state.conversation.send(Draft(text="Again."))
    drag_boundary(window)
    drag_layers(window)
    begin("Cluster screen, during a reply")
    window.show_screen(Command.SHOW_CLUSTER)
    run_for(3)
    window.show_screen(Command.SHOW_PLACEMENT)

    begin("Listing and scrolling 1,000 chats, during a reply")
    began_s = time.perf_counter()
    window.commands[Command.HISTORY].setChecked(True)
    window.chat.repaint()
    assert history.list.model().rowCount() > _CHATS
    print(f"The list of chats was on screen in {1000 * (time.perf_counter() - began_s):.0f} ms.")
    bar = history.list.verticalScrollBar()
    run_for(3, lambda part: bar.setValue(round(part * bar.maximum())))

    begin("Opening a chat of 100 turns, and one of 10,000 tokens")
    for entry in state.history.entries[1::-1]:
        history.chosen.emit(entry)
        run_until(lambda entry=entry: state.conversation.chat.id == entry.id)
        run_until(lambda: not window.chat.transcript.is_behind)


def check_memory_over_an_hour(window):
    """Stream replies for a simulated hour, each in a new chat. True if memory stays flat."""
    conversation, metrics = window.state.conversation, window.state.metrics
    process, tokens, sizes_mb = psutil.Process(), 0, {}
    connect(window, lambda: None)
    while (minutes := tokens / TOKENS_PER_S / 60) < 60:
        window.commands[Command.NEW_CHAT].trigger()
        conversation.send(Draft(text="Tell me everything."))
        run_until(lambda: conversation.reply is None)
        run_until(lambda: metrics.timeline.series.token_index[-1] == generated_tokens(window) - 1)
        tokens += generated_tokens(window)
        size_mb = process.memory_info().rss / 1e6
        sizes_mb.setdefault(int(minutes // 10), []).append(size_mb)
        print(f"Minute {minutes:.0f}: {size_mb:.0f} MB", end="\r", file=sys.stderr)
    for tens, sizes in sizes_mb.items():
        print(f"Minutes {tens * 10} to {tens * 10 + 10}: {min(sizes):.0f} to {max(sizes):.0f} MB")
    return max(sizes_mb[5]) - max(sizes_mb[_WARM_UP_MINUTES // 10]) < _MAX_GROWTH_MB


def connect(window, on_connected):
    state = window.state
    state.agent.connected.connect(on_connected)
    state.start()
    run_until(lambda: state.metrics.timeline and len(state.metrics.timeline.series) == MAX_SAMPLES)
    run_until(lambda: state.plan_draft.placement and not state.plan_draft.search.pending)


def generated_tokens(window):
    return window.state.conversation.chat.turns[-1].completion_tokens


def drag_boundary(window):
    strip, plan = window.placement.board.strip, window.state.plan_draft.placement.plan
    first = plan.replicas[0].stages[4].first
    start = QPointF(strip.strip_geometry().x(first), layer_point(window, first).y())
    pointer = MouseDrag(strip, start)
    run_for(5, lambda part: pointer.jump(strip, start + QPointF(50 * math.sin(14 * part), 0)))
    pointer.release()
    assert window.state.plan_draft.placement.plan != plan


def drag_layers(window):
    board, plan = window.placement.board, window.state.plan_draft.placement.plan
    window.state.editor.select(0, range(10, 16))
    pointer = MouseDrag(board.strip, layer_point(window, 12))
    left, right = (board.grid.cards[NODES[at]].geometry().center() for at in (1, 3))
    run_for(
        5, lambda part: pointer.jump(board.grid, left + (right - left) * math.sin(6.3 * part) ** 2)
    )
    pointer.release()
    assert window.state.plan_draft.placement.plan != plan


def run_for(seconds, act=lambda part: None):
    began_s = time.monotonic()

    def is_over():
        part = min(1, (time.monotonic() - began_s) / seconds)
        act(part)
        return part == 1

    run_until(is_over)


def run_until(condition):
    loop, deadline_s = QEventLoop(), time.monotonic() + 3 * TIMEOUT_S
    timer = QTimer(interval=_TICK_MS, timerType=Qt.TimerType.PreciseTimer)
    timer.timeout.connect(lambda: loop.exit(0) if condition() else None)
    timer.timeout.connect(lambda: loop.exit(1) if time.monotonic() > deadline_s else None)
    timer.start()
    assert loop.exec() == 0, "Timed out waiting for the window."
    timer.stop()
