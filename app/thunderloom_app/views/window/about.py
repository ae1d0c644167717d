"""About Thunderloom."""

import platform
from functools import partial

from PySide6.QtCore import QSize, qVersion
from PySide6.QtWidgets import QLabel, QWidget

from thunderloom import __version__
from thunderloom.domain.node import Node
from thunderloom.protocol.bundle import Bundle
from thunderloom_app.state.formatting import join_with_dots
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.desktop import reveal
from thunderloom_app.views.controls.dialogs import Sheet
from thunderloom_app.views.controls.label import Label
from thunderloom_app.views.controls.layouts import STRETCH, column, row
from thunderloom_app.views.theme.painting import app_icon

_PURPOSE = (
    "Runs one language model across several Macs. Free software, under the Apache License 2.0."
)


def open_about(parent: QWidget, node: Node | None) -> None:
    versions = node.versions if node else None
    parts = {
        "MLX": versions and versions.mlx,
        "mlx-lm": versions and versions.mlx_lm,
        "Qt": qVersion(),
        "Python": platform.python_version(),
    }
    built_on = join_with_dots(*(f"{name} {version}" for name, version in parts.items() if version))
    icon = QLabel(pixmap=app_icon().pixmap(QSize(72, 72), parent.devicePixelRatioF()))
    facts = Label(built_on, "small", "muted", wrap=True).selectable()
    labels = column(STRETCH, Label(_PURPOSE, wrap=True), facts, STRETCH, gap=6)
    body = row(icon, labels, gap=12, grow=labels)
    sheet = Sheet(parent, f"Thunderloom {__version__}", body=body, close_caption="OK", width=470)
    sheet.close_button.setDefault(True)
    if bundle := Bundle.running():
        sheet.footer.insertWidget(0, Button("Licences", partial(reveal, bundle.licences)))
    sheet.open()
