"""The sheet that benchmarks a running deployment and shows the results."""

from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QLayout, QWidget

from thunderloom.bench.tables import ReportTable, as_text, tables
from thunderloom.domain.deployment import Deployment
from thunderloom.domain.engine_summary import describe_tuning
from thunderloom.domain.plan import describe_plan
from thunderloom.models.catalogue import model_title
from thunderloom_app.state.deployments import DeploymentList
from thunderloom_app.state.formatting import join_with_dots
from thunderloom_app.state.metrics.benchmark import BenchmarkRunner
from thunderloom_app.views.benchmark.table import BenchmarkTableView
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.dialogs import Sheet
from thunderloom_app.views.controls.keyed_list import KeyedList
from thunderloom_app.views.controls.label import Label
from thunderloom_app.views.controls.layouts import as_widget, column
from thunderloom_app.views.controls.notice import Notice, NoticeList
from thunderloom_app.views.controls.progress_bar import ProgressBar

_WIDTH_PX = 680


def open_benchmark(
    parent: QWidget, benchmark: BenchmarkRunner, deployments: DeploymentList, model: str | None
) -> None:
    """Benchmark `model` if it is deployed, and otherwise the chat's model."""
    named = (item for item in deployments.live if item.model == model)
    deployment = next(named, deployments.active)
    if deployment is None or deployment.state == "failed":
        detail = "Choose a model in Placement and apply its plan. Then it can be timed."
        Sheet(parent, "No model is running", detail, close_caption="OK").open()
    else:
        BenchmarkSheet(parent, benchmark, deployment).open()


class BenchmarkSheet(Sheet):
    """Opening the sheet starts the benchmark, and closing it cancels the benchmark."""

    def __init__(self, parent: QWidget, benchmark: BenchmarkRunner, deployment: Deployment) -> None:
        self._benchmark = benchmark
        self._meter = ProgressBar("Benchmark progress")
        self._status = Label(style="small", tone="muted")
        self._progress = as_widget(column(self._meter, self._status, margins=(0, 8, 0, 0)))
        self._tables = KeyedList[ReportTable, BenchmarkTableView](BenchmarkTableView, gap=12)
        self._notices = NoticeList()
        body = column(self._progress, self._tables, self._notices, gap=12)
        title = f"Benchmark of {model_title(deployment.model)}"
        detail = join_with_dots(
            describe_plan(deployment.plan), *describe_tuning(deployment.workload.tuning)
        )
        super().__init__(parent, title, detail, body, width=_WIDTH_PX)
        if layout := self.layout():  # stop Qt from growing the sheet before `fit` centres it
            layout.setSizeConstraint(QLayout.SizeConstraint.SetNoConstraint)

        self._copy = Button("Copy", self._copy_report, icon="copy")
        self._again = Button("Run Again", lambda: benchmark.start(deployment))
        self.footer.insertWidget(0, self._copy)
        self.footer.insertWidget(1, self._again)
        benchmark.changed.connect(self._refresh)
        self.finished.connect(benchmark.clear)
        benchmark.start(deployment)

    def _copy_report(self) -> None:
        if report := self._benchmark.report:
            QGuiApplication.clipboard().setText(as_text(report))

    def _refresh(self) -> None:
        progress, report = self._benchmark.progress, self._benchmark.report
        self._progress.setVisible(progress is not None)
        if progress:
            self._status.setText(f"{progress.description}…")
            if progress.fraction:
                self._meter.show_fraction(progress.fraction)
            else:
                self._meter.show_busy()
        self._tables.set_items(tables(report) if report else ())
        notes = (Notice("accent", note) for note in (report.notes if report else ()))
        self._notices.set_items([*map(Notice.from_problem, self._benchmark.problems), *notes])
        self._copy.setVisible(report is not None)
        self._again.setVisible(progress is None)
        self.close_button.set_caption("Cancel" if progress else "Close")
        self.fit()
