"""Dialogs, shown as sheets on the window. None runs a nested event loop or shows rich text."""

from collections.abc import Callable, Sequence
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtGui import QPaintEvent, QResizeEvent
from PySide6.QtWidgets import QDialog, QFileDialog, QLayout, QWidget

from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.label import Label
from thunderloom_app.views.controls.layouts import STRETCH, column, row
from thunderloom_app.views.controls.text_field import TextField
from thunderloom_app.views.theme.colours import colours
from thunderloom_app.views.theme.painting import Canvas

SheetAction = tuple[str, Callable[[], object]]


class Sheet(QDialog):
    """A dialog with a button for each action, of which the last is the default.

    If an action raises ThunderloomError, the sheet stays open and shows the error.
    """

    def __init__(
        self,
        parent: QWidget,
        title: str,
        detail: str = "",
        body: QLayout | None = None,
        actions: Sequence[SheetAction] = (),
        *,
        close_caption: str = "Cancel",
        width: int = 440,
    ) -> None:
        super().__init__(parent.window())
        self.setWindowTitle(title)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._error = Label(tone="danger", wrap=True)
        self._error.hide()
        self.close_button = Button(
            close_caption, self.reject, kind="normal" if actions else "primary"
        )
        buttons = [
            self.close_button,
            *(self._button(item, item is actions[-1]) for item in actions),
        ]
        # A body with no actions has its own buttons, so Return must not close the sheet.
        buttons[-1].setDefault(bool(actions) or body is None)
        layout = column(Label(title, "heading", wrap=True), gap=10, margins=20)
        if detail:
            layout.addWidget(Label(detail, tone="muted", wrap=True).selectable())
        if body:
            layout.addLayout(body, 1)
        layout.addWidget(self._error)
        self.footer = row(STRETCH, *buttons, margins=(0, 8, 0, 0))
        layout.addLayout(self.footer)
        self.setLayout(layout)
        self.setFixedWidth(max(width, layout.minimumSize().width()))
        self.resize(self.width(), layout.totalHeightForWidth(self.width()))
        buttons[-1].setFocus()

    def fit(self) -> None:
        """Resize to the height that the content now needs."""
        self.resize(self.width(), self.heightForWidth(self.width()))

    def resizeEvent(self, event: QResizeEvent) -> None:
        """Grow about the centre, and stay on the screen. The layout may also resize a sheet."""
        super().resizeEvent(event)
        if self.isVisible() and event.oldSize().isValid():
            centred = self.y() - (event.size().height() - event.oldSize().height()) // 2
            room, title_px = self.screen().availableGeometry(), self.geometry().y() - self.y()
            lowest = room.bottom() + 1 - self.height() - title_px
            self.move(self.x(), max(room.top(), min(centred, lowest)))

    def paintEvent(self, _: QPaintEvent) -> None:
        with Canvas(self) as canvas:
            canvas.fillRect(self.rect(), colours().window)

    def _button(self, action: SheetAction, is_default: bool) -> Button:
        caption, handler = action

        def respond() -> None:
            try:
                handler()
            except ThunderloomError as error:
                self._error.set_message(str(error))
                self.fit()
            else:
                self.accept()

        return Button(caption, respond, kind="primary" if is_default else "normal")


def ask(parent: QWidget, title: str, detail: str, *actions: SheetAction) -> None:
    Sheet(parent, title, detail, actions=actions).open()


def show_problems(parent: QWidget, problems: Sequence[Problem]) -> None:
    first, *others = problems
    Sheet(
        parent, first.cause, "\n\n".join([first.fix, *map(str, others)]), close_caption="OK"
    ).open()


def ask_text(
    parent: QWidget,
    title: str,
    detail: str,
    caption: str,
    use: Callable[[str], object],
    text: str = "",
) -> None:
    field = TextField(title, text=text)
    action = caption, lambda: use(field.text().strip())
    Sheet(parent, title, detail, column(field), [action]).open()
    field.selectAll()
    field.setFocus()


def ask_folder(parent: QWidget, title: str, use: Callable[[str], object]) -> None:
    dialog = _file_dialog(parent, title)
    dialog.setFileMode(QFileDialog.FileMode.Directory)
    dialog.setOption(QFileDialog.Option.ShowDirsOnly)
    dialog.fileSelected.connect(use)
    dialog.open()


def ask_open_path(
    parent: QWidget, title: str, kinds: dict[str, str], use: Callable[[Path], object]
) -> None:
    dialog = _file_dialog(parent, title)
    dialog.setFileMode(QFileDialog.FileMode.ExistingFile)
    dialog.setNameFilters([f"{kind} (*.{suffix})" for suffix, kind in kinds.items()])
    dialog.fileSelected.connect(lambda path: use(Path(path)))
    dialog.open()


def ask_open_paths(parent: QWidget, title: str, use: Callable[[list[Path]], object]) -> None:
    dialog = _file_dialog(parent, title)
    dialog.setFileMode(QFileDialog.FileMode.ExistingFiles)
    dialog.filesSelected.connect(lambda paths: use([Path(path) for path in paths]))
    dialog.open()


def ask_save_path(
    parent: QWidget, name: str, kinds: dict[str, str], use: Callable[[Path], object]
) -> None:
    """`kinds` maps each file suffix to its description. The first is the default."""
    suffixes = {f"{title} (*.{suffix})": suffix for suffix, title in kinds.items()}
    dialog = _file_dialog(parent, "Export")
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    dialog.setNameFilters(list(suffixes))
    dialog.setDefaultSuffix(next(iter(kinds)))
    dialog.selectFile(name)
    dialog.filterSelected.connect(lambda chosen: dialog.setDefaultSuffix(suffixes[chosen]))
    dialog.fileSelected.connect(lambda path: use(Path(path)))
    dialog.open()


def _file_dialog(parent: QWidget, title: str) -> QFileDialog:
    dialog = QFileDialog(parent.window(), title, str(Path.home()))
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    return dialog
