"""Parsing and showing a model's streaming Markdown."""

import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PySide6.QtGui import QGuiApplication

from tests.app.driving import click, until
from tests.benchmarks.window.replies import block
from tests.support.chats import chat_of
from thunderloom.protocol.home import Home
from thunderloom_app.state.chat.markdown import Code, MarkdownStream, Prose
from thunderloom_app.state.chat.maths import FORMULA_TAG
from thunderloom_app.views.controls.label import Label, plain_tooltip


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


def test_streamed_code_is_highlighted_and_copied(markdown_view):
    code = "x = '🙂'  # one\n" * 60 + "return x"
    for end in (10, 500, 900, None):
        markdown_view.text.set_text(f"```python\n{code[:end]}")
        until(lambda: not markdown_view.text.is_behind)
    (shown,) = markdown_view.rows.values()
    click(shown.copy)
    assert QGuiApplication.clipboard().text() == code
    until(lambda: not shown.view.highlighter.is_behind)
    document = shown.view.document()
    for line in (0, 30, 59):
        comment = document.findBlockByNumber(line).layout().formats()[-1]
        assert (comment.start, comment.length) == (10, 5)


def test_the_chat_scrolls_with_a_reply_only_if_it_is_at_the_bottom(open_window):
    window = open_window(Home.default(), has_dock=True, connect=False)
    state, bar = window.state, window.chat.transcript.scroll_bar

    def grow(paragraphs):
        reply, end = chat.turns[-1].changed(text="Words.\n\n" * paragraphs), bar.maximum()
        state.history.put(chat.with_turn(reply))
        until(lambda: bar.maximum() > end and not window.chat.transcript.is_behind)

    state.conversation.open(chat := chat_of("Hi", ""))
    grow(80)
    assert bar.value() == bar.maximum()
    bar.setValue(100)
    grow(160)
    assert bar.value() == 100


@pytest.mark.parametrize(
    ("text", "formulas"),
    [
        (r"So $a_1 * b_2$ and \(\frac{1}{2}\).", [("", "a_1 * b_2"), ("", r"\frac{1}{2}")]),
        ("Thus:\n\\[\na\n- b\n=\nc\n\\]\nDone.", [(" display", "a\n- b\n=\nc")]),
        ("1. First\n   $$\n   x < 2\n   $$", [(" display", "x &lt; 2")]),
        (r"$$a$$ or \[b^2\] here", [(" display", "a"), (" display", "b^2")]),
        (r"It costs $5 or $10, see \[1\], `$x$` and <formula>x</formula>.", []),
    ],
)
def test_maths_is_found_with_its_backslashes(text, formulas):
    markup = "".join(segment.html for segment in MarkdownStream().segments(text))
    assert FORMULA_TAG.findall(markup) == formulas


def test_maths_is_drawn_and_what_cannot_be_is_left_as_it_was_written(markdown_view):
    markdown_view.text.set_text(r"Half is $\frac{1}{2}$, not $\frac{$.")
    until(lambda: not markdown_view.is_behind)
    (prose,) = markdown_view.rows.values()
    assert prose.toPlainText().strip() == "Half is \N{OBJECT REPLACEMENT CHARACTER}, not \\frac{."


def test_a_narrow_table_keeps_its_words_whole_and_its_borders(markdown_view):
    markdown_view.setFixedWidth(120)
    markdown_view.show()
    markdown_view.text.set_text("| Extraordinarily | Incomprehensible |\n|---|--:|\n| a | 1 |\n")
    (prose,) = markdown_view.rows.values()
    until(lambda: prose.horizontalScrollBar().maximum() > 0)
    table = prose.document().rootFrame().childFrames()[0]
    left, right = (table.cellAt(1, column).format().toTableCellFormat() for column in (0, 1))
    assert right.rightBorder() == left.rightBorder() == 1
