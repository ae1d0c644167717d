"""The chart widget's painting, panning and zooming."""

import numpy as np
import pytest
from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtGui import QColor, QWheelEvent

from thunderloom_app.views.plots.chart import Chart
from thunderloom_app.views.plots.shapes import BarSeries

NOW_S = 1_800_000_000
RED = QColor("red")


@pytest.fixture
def chart(qapp):
    """A chart of ten seconds in 400 pixels, starting at x = 60. The second bar is a stall."""
    chart = Chart("Latency")
    chart.resize(460, 140)
    chart.show()
    starts_s = np.array([NOW_S + 1.0, NOW_S + 6.0])
    bars = BarSeries(starts_s, starts_s + 1, np.zeros(2), np.array([5, 1e9]), RED)
    chart.present([bars], (NOW_S, NOW_S + 10), 10, str)
    yield chart
    chart.deleteLater()  # pyqtgraph's own `close` is not safe under PySide


def test_bars_stand_at_their_times_and_a_stall_fills_the_height(chart):
    image = chart.grab().toImage()
    points = (120, 100), (120, 30), (200, 100), (320, 100), (320, 2), (320, 130)
    found = [image.pixelColor(*point) == RED for point in points]
    assert found == [True, False, False, True, True, False]


def test_keys_and_the_wheel_move_through_time(chart, qtbot):
    spans = []
    chart.panned.connect(lambda first_s, last_s: spans.append((first_s - NOW_S, last_s - NOW_S)))
    qtbot.keyClick(chart, Qt.Key.Key_Left)
    assert spans[-1] == pytest.approx((-2.5, 7.5))
    qtbot.keyClick(chart, Qt.Key.Key_Up)
    assert -2.5 < spans[-1][0] < spans[-1][1] < 7.5

    at, none = QPointF(260, 60), (Qt.MouseButton.NoButton, Qt.KeyboardModifier.NoModifier)
    on_screen, phase = chart.mapToGlobal(at), Qt.ScrollPhase.NoScrollPhase
    chart.wheelEvent(QWheelEvent(at, on_screen, QPoint(), QPoint(0, -120), *none, phase, False))
    assert spans[-1][0] < spans[-2][0] < spans[-2][1] < spans[-1][1]
