"""The sheet for a chat's system prompt and sampling parameters, and their presets."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QMenu, QWidget

from thunderloom.domain.problem import ThunderloomError
from thunderloom_app.state.chat.chat import ChatSettings
from thunderloom_app.state.chat.sampling_form import (
    ADVANCED,
    COMMON,
    FIELDS,
    MODEL_DEFAULT,
    SamplingField,
    parse,
    to_form,
)
from thunderloom_app.state.files import StoredFile
from thunderloom_app.state.formatting import join_with_dots
from thunderloom_app.state.settings.preferences import Preferences
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.dialogs import Sheet, ask_text, show_problems
from thunderloom_app.views.controls.disclosure_button import DisclosureButton
from thunderloom_app.views.controls.label import Label
from thunderloom_app.views.controls.layouts import STRETCH, as_widget, column, row, scroll_area
from thunderloom_app.views.controls.menu_items import add_heading, add_item
from thunderloom_app.views.controls.segmented_control import SegmentedControl
from thunderloom_app.views.controls.switch import Switch
from thunderloom_app.views.controls.text_field import TextArea, TextField

_THINKING: dict[bool | None, str] = {None: MODEL_DEFAULT, True: "On", False: "Off"}
_TITLE_PX = 130
_RESERVED_HEIGHT_PX = 260  # the sheet's heading and buttons, and some of the window behind it


class _TextSwitch(Switch):
    """A switch with a text field's interface, so that the form reads all fields alike."""

    def text(self) -> str:
        return "True" * self.isChecked()

    def setText(self, text: str) -> None:
        self.setChecked(bool(text))


class ChatSettingsSheet(Sheet):
    def __init__(
        self,
        parent: QWidget,
        settings: ChatSettings,
        preferences: StoredFile[Preferences],
        use: Callable[[ChatSettings], object],
    ) -> None:
        self._preferences = preferences
        self._use = use
        self.presets = Button("Presets").with_menu(self._populate_presets)
        self.for_new_chats = Switch("Also use for new chats")
        self.prompt = TextArea("System prompt", "How should the model behave?", lines=4)
        self.fields: dict[str, TextField | TextArea | _TextSwitch] = {}
        self.thinking = SegmentedControl[bool | None]("Thinking", _THINKING, None)
        common = [self._build_row(key, setting) for key, setting in COMMON.items()]
        common.append(_labelled("Thinking", self.thinking, "For models that can reason first"))
        advanced = column(gap=6)
        self.advanced_toggle = DisclosureButton("Advanced", section := as_widget(advanced))
        reset = Button("Use Defaults", self._reset, kind="quiet", style="small")
        for title, group in ADVANCED.items():
            heading = Label(title, "caption", "muted")
            heading.setContentsMargins(0, 6, 0, 0)
            advanced.addWidget(heading)
            for key, setting in group.items():
                advanced.addWidget(self._build_row(key, setting))
        parts = self.prompt, 4, *common, row(self.advanced_toggle, STRETCH, reset), section, STRETCH
        self._form = as_widget(column(*parts, gap=6, margins=(0, 0, 2, 0)))
        self._scroll_area = scroll_area(self._form)
        detail = "For this chat. An empty field keeps its default."
        action = "Save", self._save
        body = column(self._scroll_area)
        super().__init__(parent, "System Prompt and Sampling", detail, body, [action], width=640)
        default = row(self.presets, 8, self.for_new_chats, Label("Also use for new chats"))
        self.footer.insertLayout(0, default)
        room_px = min(parent.window().height(), parent.screen().availableGeometry().height())
        self._max_height_px = room_px - _RESERVED_HEIGHT_PX
        self.advanced_toggle.changed.connect(self._refresh)
        self._show(settings)
        self._opened_with = self._typed()
        self.prompt.setFocus()

    def reject(self) -> None:
        if self._typed() == self._opened_with:
            super().reject()
        else:
            title, discard = "Discard your changes?", ("Discard", partial(Sheet.reject, self))
            question = Sheet(self, title, actions=[discard], close_caption="Keep Editing")
            question.open()
            question.close_button.setFocus()

    def _typed(self) -> tuple[object, ...]:
        return self.prompt.text(), self.thinking.value, *(f.text() for f in self.fields.values())

    def _save(self) -> None:
        self._use(settings := self._read())
        if self.for_new_chats.isChecked():
            self._preferences.update(chat=settings)

    def _populate_presets(self, menu: QMenu) -> None:
        presets = self._preferences.value.presets
        for name in sorted(presets, key=str.casefold):
            add_item(menu, name, partial(self._show, presets[name]))
        menu.addSeparator()
        add_item(menu, "Save as Preset…", self._ask_preset_name)
        if presets:
            add_heading(menu, "Delete")
        for name in sorted(presets, key=str.casefold):
            add_item(menu, f"“{name}”…", partial(self._ask_to_delete_preset, name))

    def _ask_preset_name(self) -> None:
        def save(name: str) -> None:
            presets = self._preferences.value.presets
            if not name:
                raise ThunderloomError.of("input", "A preset needs a name.", "Type one.")
            if presets.get(name, settings) != settings and name not in warned:
                warned.add(name)
                cause = f"There is a preset called “{name}” already."
                raise ThunderloomError.of("input", cause, "Click Save again to replace it.")
            self._preferences.update(presets=presets | {name: settings})

        warned: set[str] = set()
        try:
            settings = self._read()
        except ThunderloomError as error:
            show_problems(self, error.problems)
        else:
            ask_text(self, "Name this preset", "Any chat can then use it.", "Save", save)

    def _ask_to_delete_preset(self, name: str) -> None:
        def delete() -> None:
            presets = self._preferences.value.presets
            self._preferences.update(presets={k: v for k, v in presets.items() if k != name})

        detail = "Chats that used it keep their settings."
        Sheet(self, f"Delete the preset “{name}”?", detail, actions=[("Delete", delete)]).open()

    def _build_row(self, key: str, setting: SamplingField) -> QWidget:
        if key == "early_stopping":
            self.fields[key] = _TextSwitch(setting.title)
        elif key in ("stop", "logit_bias"):
            self.fields[key] = TextArea(setting.title, setting.default, lines=2)
        else:
            self.fields[key] = TextField(setting.title, setting.default)
        self.fields[key].setAccessibleDescription(setting.hint)
        slot = as_widget(row(self.fields[key], STRETCH if key == "early_stopping" else 0, gap=0))
        slot.setFixedWidth(self.thinking.sizeHint().width())
        return _labelled(setting.title, slot, setting.hint)

    def _show(self, settings: ChatSettings) -> None:
        self.prompt.setText(settings.system_prompt)
        self.thinking.choose(settings.thinking)
        for key, text in to_form(settings.sampling).items():
            self.fields[key].setText(text)
        self._refresh()

    def _reset(self) -> None:
        self._show(ChatSettings(system_prompt=self.prompt.text()))

    def _refresh(self) -> None:
        """While the Advanced section is closed, its button shows how many of its fields are set."""
        count = sum(bool(self.fields[key].text()) for key in FIELDS.keys() - COMMON.keys())
        note = f"{count} set" if count and not self.advanced_toggle.is_open else None
        self.advanced_toggle.set_caption(join_with_dots("Advanced", note))
        self._scroll_area.setFixedHeight(min(self._form.sizeHint().height(), self._max_height_px))
        self.fit()

    def _read(self) -> ChatSettings:
        try:
            sampling = parse({key: field.text() for key, field in self.fields.items()})
        except ThunderloomError as error:
            self._focus_field(error.problems[0].field or "")
            raise
        prompt = self.prompt.text().strip()
        return ChatSettings(system_prompt=prompt, sampling=sampling, thinking=self.thinking.value)

    def _focus_field(self, key: str) -> None:
        field = self.fields[key]
        self.advanced_toggle.set_open(self.advanced_toggle.is_open or key not in COMMON)
        field.setFocus()
        # A section that has just opened has no geometry until the next layout pass.
        QTimer.singleShot(0, self, lambda: self._scroll_area.ensureWidgetVisible(field))


def _labelled(title: str, control: QWidget, hint: str) -> QWidget:
    label = Label(title)
    label.setFixedWidth(_TITLE_PX)
    return as_widget(row(label, control, Label(hint, "small", "muted"), STRETCH, gap=10))
