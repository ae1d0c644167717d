"""The specs of draft models for speculative decoding, each read when first needed."""

from functools import partial

from PySide6.QtCore import QObject, Signal

from thunderloom.domain.model import ModelSpec
from thunderloom.planner.draft_model import unreadable_draft
from thunderloom_app.state.background import Problems
from thunderloom_app.state.mac_source import SpecReader


class DraftModelSpecs(QObject):
    changed = Signal()

    def __init__(self, describe: SpecReader) -> None:
        super().__init__()
        self.problems: dict[str | None, Problems] = {}
        self._describe = describe
        self._specs: dict[str, ModelSpec | None] = {}

    def spec_of(self, model: str | None) -> ModelSpec | None:
        """The model's spec, or None while it is being read. The first call starts the read."""
        if model and model not in self._specs:
            self._specs[model] = None
            self._describe(model, partial(self._on_spec, model), partial(self._fail, model))
        return self._specs[model] if model else None

    def forget_failures(self) -> None:
        self._specs = {key: spec for key, spec in self._specs.items() if key not in self.problems}
        self.problems.clear()

    def _on_spec(self, model: str, spec: ModelSpec) -> None:
        self._specs[model] = spec
        self.changed.emit()

    def _fail(self, model: str, problems: Problems) -> None:
        self.problems[model] = tuple(map(unreadable_draft, problems))
        self.changed.emit()
