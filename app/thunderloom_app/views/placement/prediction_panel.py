"""The predicted speed of the plan on the board, above the plan search's best results."""

from PySide6.QtWidgets import QGridLayout, QWidget

from thunderloom_app.state.formatting import UNKNOWN
from thunderloom_app.state.placement.plan_editor import PlanEditor
from thunderloom_app.state.placement.prediction_text import FIGURE_TITLES, predicted_figures
from thunderloom_app.views.controls.label import ElidedLabel, Label
from thunderloom_app.views.controls.layouts import STRETCH, column
from thunderloom_app.views.controls.surfaces import card
from thunderloom_app.views.placement.ranked_plans import RankedPlans


class PredictionPanel(QWidget):
    def __init__(self, editor: PlanEditor, columns: int) -> None:
        super().__init__(accessibleName="Predicted speed")
        self.figures = {title: ElidedLabel(style="heading") for title in FIGURE_TITLES}
        self.ranked = RankedPlans(editor.plan_draft)
        self._editor = editor
        self._basis = Label(style="small", tone="muted", wrap=True)
        grid = QGridLayout()
        grid.setSpacing(8)
        for index, (title, figure) in enumerate(self.figures.items()):
            tile = column(Label(title, "small", "muted"), figure, gap=0)
            grid.addLayout(tile, *divmod(index, columns))
            grid.setColumnStretch(index % columns, 1)
        speed = card(column(grid, self._basis, margins=12))
        self.setLayout(column(speed, self.ranked, STRETCH, gap=14))
        editor.changed.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        prediction = self._editor.shown_prediction
        known = predicted_figures(prediction) if prediction else {}
        for title, figure in self.figures.items():
            figure.setText(known.get(title, UNKNOWN))
        self._basis.set_message(self._editor.shown_basis)
