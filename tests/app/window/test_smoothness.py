"""Bounds on the UI thread's work, by counting it. `make smoothness` measures the times."""

from functools import partial
from itertools import count
from types import SimpleNamespace

import pytest
from PySide6.QtCore import QPoint, QTimer

from tests.app.driving import until
from tests.benchmarks.window.replies import SHAPES, block
from tests.support.chats import chat_of
from tests.support.specs import make_node
from thunderloom.domain.node import Load
from thunderloom.domain.status import Status
from thunderloom.protocol.home import Home
from thunderloom_app.state import background
from thunderloom_app.state.agent import _without_load
from thunderloom_app.state.chat import markdown
from thunderloom_app.state.chat.chat import Chat
from thunderloom_app.state.chat.markdown_cuts import MAX_PIECE_CHARACTERS
from thunderloom_app.views.chat import highlighting
from thunderloom_app.views.chat.text_view import TextView

_TEXTS = {shape: block(shape, 2500) for shape in SHAPES} | {
    "one word": "a" * 10_000,
    "one line of code": "```json\n[" + "1234567, " * 1100,
    "one comment": '```python\n"""' + "Words, words, words, and yet more words.\n" * 250,
    "nested list": "- Outer\n" + "  - An inner item, of several more words.\n" * 240,
    "quote": "> A line that is quoted from elsewhere.\n" * 250,
}


@pytest.mark.parametrize("shape", _TEXTS)
def test_the_work_for_a_token_does_not_grow_with_the_reply(markdown_view, monkeypatch, shape):
    sizes = []

    def counting(function):
        return lambda *arguments: sizes.append(len(arguments[-1])) or function(*arguments)

    monkeypatch.setattr(markdown._PARSER, "parse", counting(markdown._PARSER.parse))
    monkeypatch.setattr(highlighting, "_lex", counting(highlighting._lex))
    view, text = markdown_view, _TEXTS[shape]
    for language in ("python", "json"):
        highlighting._lexer(language).result()
    for end in range(0, len(text), 1000):
        view._show(text[:end])
    sizes += [each.document().lastBlock().length() for each in view.findChildren(TextView)]
    assert max(sizes) < 3 * MAX_PIECE_CHARACTERS < len(text) * 2 / 3


def test_a_long_chat_is_built_only_as_far_as_it_is_read_and_leaves_nothing_behind(open_window):
    window = open_window(Home.default(), connect=False)
    conversation, transcript = window.state.conversation, window.chat.transcript
    conversation.open(chat_of(*["Hi", "Many words. " * 150] * 500))
    until(lambda: not transcript.is_behind)
    built, bar = list(transcript.turns.rows.values()), transcript.scroll_bar
    assert len(built) < 20
    assert bar.value() == bar.maximum() > 0

    bar.setValue(0)
    place = built[0].mapTo(window, QPoint())
    until(lambda: len(transcript.turns.rows) > len(built) and not transcript.is_behind)
    until(lambda: built[0].mapTo(window, QPoint()) == place)

    conversation.open(Chat())
    until(lambda: not transcript.findChildren(TextView))


def test_a_backlog_is_delivered_in_order_between_other_events(qapp, monkeypatch):
    monkeypatch.setattr(background, "time", SimpleNamespace(monotonic=count(0, 0.0015).__next__))
    work, seen = background.BackgroundRunner(), []
    job = background.BackgroundJob()
    for number in range(5):
        work._post(job, partial(seen.append, number))
    QTimer.singleShot(0, lambda: QTimer.singleShot(0, lambda: seen.append("paint")))
    until(lambda: len(seen) == 6)
    work.close()
    assert seen[-1] != "paint"
    assert [each for each in seen if each != "paint"] == list(range(5))


def test_a_change_of_load_is_throttled_but_a_lost_mac_is_not():
    idle = make_node("a", this_mac=True)
    busy = idle.model_copy(update={"load": Load(gpu_percent=90)})
    lost = busy.model_copy(update={"online": False})
    stable = [_without_load(Status(nodes=[node])) for node in (idle, busy, lost)]
    assert stable[0] == stable[1] != stable[2]
