"""A column of widgets that is kept in step with a list of keys."""

from collections.abc import Callable, Hashable, Iterable
from typing import Generic, TypeVar

from PySide6.QtWidgets import QWidget

from thunderloom_app.views.controls.layouts import column, discard

Key = TypeVar("Key", bound=Hashable)
Row = TypeVar("Row", bound=QWidget)


class KeyedList(QWidget, Generic[Key, Row]):
    """Has one widget for each key. A widget is reused, with its focus, while its key remains."""

    def __init__(self, create: Callable[[Key], Row], gap: int = 6) -> None:
        super().__init__()
        self.rows: dict[Key, Row] = {}
        self._create = create
        self._column = column(gap=gap)
        self.setLayout(self._column)
        self.hide()

    def set_items(self, keys: Iterable[Key]) -> None:
        wanted = list(dict.fromkeys(keys))
        if wanted == list(self.rows):
            return
        for key, widget in self.rows.items():
            self._column.removeWidget(widget)
            if key not in wanted:
                discard(widget)
        self.rows = {key: self.rows.get(key) or self._create(key) for key in wanted}
        for widget in self.rows.values():
            self._column.addWidget(widget)
        self.setVisible(bool(wanted))
