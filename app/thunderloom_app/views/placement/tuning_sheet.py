"""The Advanced sheet: the engine's settings for the plan on the board."""

from collections.abc import Callable
from functools import partial

from PySide6.QtWidgets import QMenu, QWidget

from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.tuning import Tuning
from thunderloom.models.catalogue import model_title
from thunderloom.models.references import resolve_reference
from thunderloom_app.state.placement import tuning_form as form
from thunderloom_app.state.placement.placement import Placement
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.dialogs import Sheet
from thunderloom_app.views.controls.label import ElidedLabel, Label, plain_tooltip
from thunderloom_app.views.controls.layouts import as_widget, column, row, scroll_area
from thunderloom_app.views.controls.menu_items import add_item
from thunderloom_app.views.controls.text_field import TextField
from thunderloom_app.views.placement.model_menu import populate_draft_model_menu

_FORM_PX, _TITLE_PX, _CONTROL_PX = 680, 100, 170
_RESERVED_HEIGHT_PX = 210  # the sheet's heading and buttons, and some of the window behind it


class _TuningRow(QWidget):
    def __init__(self, title: str, control: Button | TextField) -> None:
        super().__init__()
        self.control = control
        self._hint = ElidedLabel(style="small", tone="muted")
        self._remark = Label(style="small", wrap=True)
        self._remark.hide()
        label = Label(title)
        label.setFixedWidth(_TITLE_PX)
        control.setFixedWidth(_CONTROL_PX)
        below = column(self._remark, margins=(_TITLE_PX + 10, 0, 0, 0))
        above = row(label, control, self._hint, gap=10, grow=self._hint)
        self.setLayout(column(above, below, gap=3))

    def explain(self, hint: str, remark: form.FieldNote) -> None:
        self._hint.setText(hint)
        self._remark.set_message(remark.text, "warning" if remark.is_warning else "muted")
        self.control.setAccessibleDescription(f"{hint} {remark.text}".strip())
        self.updateGeometry()


class TuningSheet(Sheet):
    def __init__(
        self, parent: QWidget, placement: Placement, use: Callable[[Tuning], object]
    ) -> None:
        self.lines: dict[str, _TuningRow] = {}
        self._placement = placement
        self._values = form.values_of(placement.config.workload.tuning)
        groups = column(gap=5, margins=(0, 0, 2, 0))
        for title, group in form.GROUPS.items():
            groups.addSpacing(6 * bool(self.lines))
            groups.addWidget(Label(title, "caption", "muted"))
            for key, setting in group.items():
                self.lines[key] = _TuningRow(setting.title, self._control(key))
                groups.addWidget(self.lines[key])
        groups.addStretch(1)
        self._form = as_widget(groups)
        self._scroll_area = scroll_area(self._form)
        detail = "The defaults suit most uses. Changes take effect when you apply the plan."
        action = "Save", lambda: use(self._read())
        restore = Button("Restore Defaults", lambda: self._change(**form.values_of(Tuning())))
        body = column(self._scroll_area)
        super().__init__(parent, "Advanced", detail, body, [action], width=_FORM_PX + 40)
        self.footer.insertWidget(0, restore)
        self._max_height_px = parent.window().height() - _RESERVED_HEIGHT_PX
        self._change()

    def _control(self, key: str) -> Button | TextField:
        title = form.FIELDS[key].title
        if key in form.NUMBERS:
            field = TextField(title, form.placeholder(key))
            field.textChanged.connect(lambda text: self._values.update({key: text}))
            return field
        populate = (
            self._populate_models if key == "draft_model" else partial(self._populate_choices, key)
        )
        return Button(name=title).with_menu(populate)

    def _populate_choices(self, key: str, menu: QMenu) -> None:
        for choice, (title, hint) in form.FIELDS[key].choices.items():
            reason = form.why_unavailable(key, choice, self._placement)
            text = f"{title} (unavailable)" if reason else title
            choose = partial(self._change, **{key: choice})
            item = add_item(menu, text, choose, checked=choice == self._values[key])
            item.setEnabled(reason is None)
            item.setToolTip(plain_tooltip(reason or hint))

    def _populate_models(self, menu: QMenu) -> None:
        def choose(model: str) -> None:
            self._change(draft_model=resolve_reference(model))

        current = self._values["draft_model"]
        populate_draft_model_menu(menu, self, self._placement.spec, current, choose)

    def _change(self, **changes: object) -> None:
        values = self._values
        values.update(changes)
        for key, line in self.lines.items():
            value, setting = values[key], form.FIELDS[key]
            title, hint = setting.choices.get(value, ("", setting.hint))
            if isinstance(line.control, TextField):
                line.control.setText(value)
            else:
                line.control.set_caption(title or (model_title(value) if value else "Choose…"))
            line.control.setEnabled(form.applies(key, values))
            line.explain(hint, form.field_note(key, values, self._placement) or form.FieldNote(""))
        wrapped_px = self._form.heightForWidth(_FORM_PX)  # -1 while no remark shows
        wanted_px = max(wrapped_px, self._form.minimumSizeHint().height())
        self._scroll_area.setFixedHeight(min(wanted_px, self._max_height_px))
        self.fit()

    def _read(self) -> Tuning:
        try:
            return form.parse(self._values)
        except ThunderloomError as error:
            control = self.lines[error.problems[0].field or ""].control
            control.setFocus()
            self._scroll_area.ensureWidgetVisible(control)
            raise
