"""The API's latest requests, without their text."""

from datetime import datetime

from PySide6.QtWidgets import QWidget

from thunderloom.domain.api import RequestRecord
from thunderloom.models.catalogue import model_title
from thunderloom_app.state.formatting import UNKNOWN, duration
from thunderloom_app.state.settings.api import ApiController
from thunderloom_app.views.cluster.table import CardTable
from thunderloom_app.views.controls.label import Label
from thunderloom_app.views.controls.layouts import column
from thunderloom_app.views.theme.colours import colours

_SHOWN = 20
_HEADINGS = "Time", "Client", "Model", "In", "Cached", "Out", "First", "Total", "Outcome"


class RecentRequests(QWidget):
    def __init__(self, api: ApiController) -> None:
        super().__init__()
        self._api = api
        self.table = CardTable("Recent requests", _HEADINGS, selectable=False)
        self._note = Label(style="small", tone="muted", wrap=True)
        self.setLayout(column(Label("Recent requests", "strong"), self.table, self._note))
        api.changed.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        records, theme = self._api.state.recent[:_SHOWN] if self._api.state else (), colours()
        dots = [theme.for_tone("danger" if record.is_error else "good") for record in records]
        self.table.present(list(map(_cells, records)), dots)
        self.table.setVisible(bool(records))
        notes = {
            f"Left out for {r.client}: {', '.join(r.left_out)}.": 0 for r in records if r.left_out
        }
        about = "In, Cached and Out are tokens." if records else "None yet."
        self._note.setText("\n".join([f"{about} Prompts and replies are never recorded.", *notes]))


def _cells(record: RequestRecord) -> list[str]:
    counts = record.prompt_tokens, record.cached_tokens, record.output_tokens
    times_ms = record.first_token_ms, record.total_ms
    return [
        f"{datetime.fromtimestamp(record.started_s):%H:%M:%S}",
        record.client,
        model_title(record.model) if record.model else UNKNOWN,
        *(UNKNOWN if count is None else f"{count:,}" for count in counts),
        *(UNKNOWN if ms is None else duration(ms) for ms in times_ms),
        (record.outcome or "Running") + ", in part" * bool(record.left_out and not record.is_error),
    ]
