"""The menu that saves, loads and deletes a model's named plans."""

from functools import partial

from PySide6.QtWidgets import QMenu, QWidget

from thunderloom.domain.plan import describe_plan
from thunderloom.domain.problem import ThunderloomError
from thunderloom.planner.comparison import plan_title
from thunderloom_app.state.files import StoredFile
from thunderloom_app.state.placement.plan_draft import PlanDraft
from thunderloom_app.state.settings.preferences import SavedPlan, SavedPlans
from thunderloom_app.views.controls.dialogs import ask_text
from thunderloom_app.views.controls.label import plain_tooltip
from thunderloom_app.views.controls.menu_items import add_heading, add_item

_NAME_CHARACTERS = 60


class SavedPlansMenu:
    def __init__(
        self, parent: QWidget, plan_draft: PlanDraft, file: StoredFile[SavedPlans]
    ) -> None:
        self._parent = parent
        self._plan_draft = plan_draft
        self._file = file

    def populate(self, menu: QMenu) -> None:
        placement = self._plan_draft.placement
        plans = self._file.value.of(placement.spec.source.ref) if placement else ()
        if placement is None or not plans:
            add_heading(menu, "No Saved Plans for This Model")
            return
        for saved in plans:
            is_shown = saved.plan == placement.plan and saved.workload == placement.config.workload
            use = partial(self._plan_draft.edit, saved.plan, saved.workload)
            item = add_item(menu, saved.name, use, checked=is_shown)
            item.setToolTip(plain_tooltip(describe_plan(saved.plan)))
            if is_shown:
                add_item(menu, f"    Delete “{saved.name}”", partial(self._delete, saved))

    def ask_to_save(self) -> None:
        if placement := self._plan_draft.placement:
            plan = placement.plan
            name = plan_title(plan)
            detail = f"{describe_plan(plan)}. A plan of the same name is replaced."
            ask_text(self._parent, "Save Plan", detail, "Save", self._save, name)

    def _save(self, name: str) -> None:
        if not 0 < len(name) <= _NAME_CHARACTERS:
            fix = f"Use 1 to {_NAME_CHARACTERS} characters."
            raise ThunderloomError.of("input", "The plan needs a short name.", fix)
        if self._file.problems:
            raise ThunderloomError(*self._file.problems)
        if placement := self._plan_draft.placement:
            model, layout = placement.spec.source.ref, placement.config
            saved = SavedPlan(name=name, model=model, plan=layout.plan, workload=layout.workload)
            self._file.update(plans=(*self._file.value.without(model, name), saved))

    def _delete(self, saved: SavedPlan) -> None:
        self._file.update(plans=self._file.value.without(saved.model, saved.name))
