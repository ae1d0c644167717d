"""The set-up assistant's cards: one for each finding, and one for each change it can undo."""

from collections.abc import Sequence
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLayout, QWidget

from thunderloom.domain.setup import (
    Argv,
    Finding,
    Remedy,
    Undo,
    describe_lifetime,
    format_sudo_commands,
)
from thunderloom_app.state.cluster.setup_assistant import SetupState
from thunderloom_app.views.chat.code_block import CopyButton
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.disclosure_button import DisclosureButton
from thunderloom_app.views.controls.label import IconWidget, Label
from thunderloom_app.views.controls.layouts import STRETCH, as_widget, column, row
from thunderloom_app.views.controls.surfaces import Surface, card

_TOP = Qt.AlignmentFlag.AlignTop


def finding_card(setup: SetupState, finding: Finding) -> QWidget:
    body = column(Label(finding.cause, "strong", wrap=True), _small(finding.fix), gap=6)
    for number, step in enumerate(finding.steps, 1):
        line = row(gap=6)
        line.addWidget(Label(f"{number}.", "small", "muted"), alignment=_TOP)
        line.addWidget(Label(step, "small", wrap=True).selectable(), 1)
        body.addLayout(line)
    for index, remedy in enumerate(finding.remedies):
        section = as_widget(_remedy(setup, finding, remedy))
        if index:
            body.addLayout(
                row(DisclosureButton("If macOS refuses that", section, "small"), STRETCH)
            )
        body.addWidget(section)
    icon = IconWidget("warning", "warning") if finding.is_urgent else IconWidget("info", "accent")
    return _card(icon, body)


def undo_card(setup: SetupState, undo: Undo) -> QWidget:
    button = Button("Undo…", partial(setup.undo, undo), style="small")
    title = Label(undo.title, "strong", wrap=True)
    note = _small("Thunderloom made this change. These commands undo it.")
    body = column(title, _commands(undo.commands), row(note, button, grow=note), gap=6)
    return _card(IconWidget("check"), body)


def _remedy(setup: SetupState, finding: Finding, remedy: Remedy) -> QLayout:
    if setup.is_here(finding):
        note = _small(f"{describe_lifetime(remedy)} macOS will ask for an administrator.")
        button = Button("Run These Commands…", partial(setup.apply, remedy), style="small")
        return column(_commands(remedy.commands), row(note, button, grow=note), gap=6)
    where = f"To run it, open the Set-up Assistant on {finding.node}."
    return column(_commands(remedy.commands), _small(f"{describe_lifetime(remedy)} {where}"), gap=6)


def _commands(commands: Sequence[Argv]) -> QWidget:
    text = format_sudo_commands(commands)
    layout = row(margins=(10, 3, 3, 3))
    label = Label(text, "code", wrap=True).selectable()
    label.setContentsMargins(0, 4, 0, 4)
    layout.addWidget(label, 1)
    layout.addWidget(CopyButton("Copy commands", lambda: text), alignment=_TOP)
    return Surface("well", layout, radius=8)


def _card(icon: IconWidget, body: QLayout) -> QWidget:
    layout = row(margins=(12, 10, 12, 10))
    layout.addWidget(icon, alignment=_TOP)
    layout.addLayout(body, 1)
    return card(layout)


def _small(text: str) -> Label:
    return Label(text, "small", "muted", wrap=True)
