"""The Settings row that shows, limits and empties the prefix cache on disk."""

from functools import partial

from PySide6.QtWidgets import QMenu

from thunderloom.domain.units import GB, format_bytes, parse_bytes
from thunderloom_app.state.settings.prefix_cache import PrefixCacheState
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.dialogs import ask_text
from thunderloom_app.views.controls.menu_items import add_item
from thunderloom_app.views.settings.rows import SettingRow

_LIMITS = (0, 5 * GB, 20 * GB, 50 * GB, 200 * GB)
_PURPOSE = "Long prompts are not read again after a restart. The limit is for each Mac."


class PrefixCacheRow(SettingRow):
    def __init__(self, cache: PrefixCacheState) -> None:
        self.button = Button(name="Prefix cache on disk")
        super().__init__("Prefix cache on disk", self.button)
        self._cache = cache
        self.button.with_menu(self.populate)
        cache.changed.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        uses, problems = self._cache.uses, self._cache.problems
        self.button.setEnabled(bool(uses))
        self.button.set_caption(_title(uses[0].limit_bytes) if uses else "Unknown")
        used = f" It holds {format_bytes(sum(use.used_bytes for use in uses))}." if uses else ""
        self.detail.setText(str(problems[0]) if problems else _PURPOSE + used)

    def populate(self, menu: QMenu) -> None:
        now = {use.limit_bytes for use in self._cache.uses[:1]}
        for size in sorted({*_LIMITS, *now}):
            add_item(menu, _title(size), partial(self._cache.change, size), checked=size in now)
        add_item(menu, "Other…", self._ask_for_limit)
        menu.addSeparator()
        add_item(menu, "Empty Now", partial(self._cache.change, clear=True))

    def _ask_for_limit(self) -> None:
        ask_text(
            self.window(),
            "Limit the Prefix Cache",
            "The most that it may take on each Mac's disk, such as 100 GB.",
            "Set Limit",
            lambda text: self._cache.change(parse_bytes(text)),
        )


def _title(limit_bytes: int) -> str:
    return format_bytes(limit_bytes) if limit_bytes else "Off"
