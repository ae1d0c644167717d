"""Streaming Markdown. Only the segments that changed are laid out again."""

from PySide6.QtWidgets import QWidget

from thunderloom_app.state.chat.incremental_text import IncrementalText
from thunderloom_app.state.chat.markdown import Code, MarkdownSegment, MarkdownStream, Prose
from thunderloom_app.views.chat.code_block import CodeBlock
from thunderloom_app.views.chat.text_view import ProseView
from thunderloom_app.views.controls.keyed_list import KeyedList


class MarkdownView(KeyedList[tuple[int, bool], QWidget]):
    """One widget for each segment, keyed by its position and whether it is code."""

    def __init__(self) -> None:
        super().__init__(lambda key: CodeBlock() if key[1] else ProseView(), gap=8)
        self._stream = MarkdownStream()
        self._shown: list[MarkdownSegment] = []
        self.text = IncrementalText(self, self._show)

    @property
    def is_behind(self) -> bool:
        prose = (view for view in self.rows.values() if isinstance(view, ProseView))
        return self.text.is_behind or any(view.is_behind for view in prose)

    def _show(self, text: str) -> None:
        before, self._shown = self._shown, self._stream.segments(text)
        self.set_items((index, isinstance(item, Code)) for index, item in enumerate(self._shown))
        for index, (segment, view) in enumerate(zip(self._shown, self.rows.values(), strict=True)):
            if before[index : index + 1] == [segment]:
                continue
            if isinstance(segment, Code) and isinstance(view, CodeBlock):
                view.show_code(segment)
            elif isinstance(segment, Prose) and isinstance(view, ProseView):
                view.show_html(segment.html)
