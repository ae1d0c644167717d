"""Parsing and showing a model's streaming Markdown."""

import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PySide6.QtGui import QGuiApplication

from tests.app.driving import click, until
from tests.benchmarks.window.replies import block
from thunderloom.protocol.home import Home
from thunderloom_app.state.app_state import AppState
from thunderloom_app.state.chat.chat import Chat, ChatTurn
from thunderloom_app.state.chat.markdown import Code, MarkdownStream, Prose
from thunderloom_app.views.chat.markdown_view import MarkdownView
from thunderloom_app.views.controls.label import Label, plain_tooltip
from thunderloom_app.views.window.main_window import MainWindow


def segments(text):
    return MarkdownStream().segments(text)


@pytest.mark.parametrize(
    "text",
    [
        '<img src="file:///etc/passwd"><script>alert(1)</script>',
        "![picture](file:///etc/passwd)",
        "[click](javascript:alert(1))",
        "[click](file:///etc/passwd)",
        "<file:///etc/passwd>",
    ],
)
def test_markup_from_a_model_stays_text(text):
    (prose,) = segments(text)
    assert "<" not in prose.html.removeprefix("<p>").removesuffix("</p>\n")


def test_a_web_image_is_only_a_link():
    assert segments("![a](https://example.com/a.png)") == [
        Prose('<p>!<a href="https://example.com/a.png">a</a></p>\n')
    ]


def test_labels_and_tooltips_do_not_read_markup(qapp):
    assert Label("<b>Mac</b>").sizeHint().width() > 2 * Label("Mac").sizeHint().width()
    assert "<b>" not in plain_tooltip("<b>Mac</b>")


def test_code_is_lifted_out_of_a_list_which_keeps_its_numbers():
    first, code, second = segments("1. Run:\n   ```sh\n   make\n   ```\n2. Done")
    assert code == Code("make\n", "sh")
    assert "Run:" in first.html
    assert second.html.startswith('<ol start="2">')


_PIECES = ["word " * 300, "\n", "\n\n", "```py\n", "```\n", "- a", "1. ", "  ", "> ", "# ", "|a|\n"]


@given(st.lists(st.sampled_from([*_PIECES, "|-|\n", "---", "\r", "2"]), max_size=40))
def test_streaming_gives_the_same_segments_as_parsing_the_whole_text(pieces):
    stream = MarkdownStream()
    for count in range(len(pieces)):
        stream.segments("".join(pieces[:count]))
    assert stream.segments("".join(pieces)) == segments("".join(pieces))


_PROSE = ["w " * 700, "\n", "\n\n", "- x", "1. ", "  ", "> ", "# ", "x\n" * 20, "z" * 1500]


@given(st.lists(st.sampled_from(_PROSE), max_size=20))
def test_cutting_a_long_text_loses_no_word(pieces):
    text = "".join(pieces)
    shown = "".join(each.text if isinstance(each, Code) else each.html for each in segments(text))
    assert list(map(shown.count, "wxz")) == list(map(text.count, "wxz"))


@pytest.mark.parametrize("indent", ["", "     ", "> "])
def test_long_code_stays_one_block_at_any_nesting(indent):
    code = "".join(f"  line {n}\n\n" for n in range(80)) + "z" * 5000 + "\nend\n"
    fenced = textwrap.indent(f"```c\n{code}```\n", indent, lambda _: True)
    *_, found, after = segments(f"1. a\n   - b\n{fenced}\nAfter.")
    assert (found, after) == (Code(code, "c"), Prose("<p>After.</p>\n"))


def test_a_long_list_keeps_its_numbers_a_table_its_head_and_a_paragraph_its_sentences():
    number = 1
    for piece in segments(block("list", 2000)):
        assert piece.html.startswith(f'<ol start="{number}">' if number > 1 else "<ol>")
        number += piece.html.count("<li>")
    table = segments(block("table", 1000))
    assert all("<th>Ship</th>" in piece.html for piece in table)
    assert sum(p.html.count("<tr>") - 1 for p in table) == block("table", 1000).count("\n") - 4
    paragraph = segments(block("paragraph", 2000))
    assert all(p.html.endswith(".</p>\n") and "**" not in p.html for p in paragraph)
    assert min(number, len(table), len(paragraph)) > 3


def test_streamed_code_is_highlighted_and_copied(qtbot):
    view = MarkdownView()
    qtbot.addWidget(view)
    code = "x = '🙂'  # one\n" * 60 + "return x"
    for end in (10, 500, 900, None):
        view.text.set_text(f"```python\n{code[:end]}")
        until(lambda: not view.text.is_behind)
    (shown,) = view.rows.values()
    click(shown.copy)
    assert QGuiApplication.clipboard().text() == code
    until(lambda: not shown.view.highlighter.is_behind)
    document = shown.view.document()
    for line in (0, 30, 59):
        comment = document.findBlockByNumber(line).layout().formats()[-1]
        assert (comment.start, comment.length) == (10, 5)


def test_the_chat_scrolls_with_a_reply_only_if_it_is_at_the_bottom(qtbot):
    state = AppState(Home.default())
    window = MainWindow(state, has_dock=True)
    qtbot.addWidget(window, before_close_func=lambda _: state.close())
    window.show()
    conversation, bar = state.conversation, window.chat.transcript.scroll_bar

    def grow(paragraphs):
        reply, end = ChatTurn(role="assistant", text="Words.\n\n" * paragraphs), bar.maximum()
        conversation.chat = conversation.chat.with_turns(ChatTurn(role="user", text="Hi"), reply)
        conversation.changed.emit()
        until(lambda: bar.maximum() > end and not window.chat.transcript.is_behind)

    conversation.open(Chat())
    grow(80)
    assert bar.value() == bar.maximum()
    bar.setValue(100)
    grow(160)
    assert bar.value() == 100
