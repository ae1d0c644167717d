"""End to end: from two unpaired Macs to a plotted reply, by mouse and keyboard."""

import asyncio
import csv

import numpy as np

from tests.app.driving import (
    WindowInput,
    answer_sheet,
    choose,
    click,
    drag_layers,
    menu_item,
    press,
    until,
    visible_text,
)
from tests.support.cluster import status_of
from tests.support.layout_flaws import layout_flaws
from thunderloom.domain.sampling import Sampling
from thunderloom_app.state.chat.chat import ChatSettings
from thunderloom_app.views.commands import Submenu


def test_find_pair_place_chat_and_plot(start_agents, open_window, smollm, tmp_path):
    studio, mini = start_agents("Studio", "mini")
    other = asyncio.run(status_of(mini.home))
    window = open_window(studio.home)
    state, pairing = window.state, window.first_run.pairing
    window.show_welcome()

    found = until(lambda: pairing.nearby.rows.get(other.this_mac.id))
    assert found.name.text().startswith("mini")
    assert layout_flaws(window) == []
    state.conversation.configure(ChatSettings(sampling=Sampling(temperature=0, max_tokens=12)))
    menu_item(window.first_run.model.menu(), "SmolLM2 135M").trigger()  # a GPU gets a larger one

    person = WindowInput(window)  # four clicks, and one more for a wrong code
    person.click(found.code)
    person.type("".join("1" if c == "0" else "0" for c in other.pairing_code))
    person.click(found.button)
    until(found.error.text)
    person.type(other.pairing_code)
    person.click(found.button)
    until(
        lambda: (
            "Paired" in visible_text(pairing) and "of your 2 Macs" in visible_text(window.first_run)
        )
    )
    person.click(window.first_run.start)
    until(lambda: state.deployments.active)
    assert len(state.deployments.active.plan.nodes) == 1, "which has room for all of it"
    press(window.placement, "Spread It")
    person.click(window.placement.toolbar.apply)
    until(lambda: len(state.deployments.active.plan.nodes) == 2)
    person.type("What is the capital of France?")
    person.click(window.chat.composer.send)
    until(lambda: state.conversation.reply is None)
    reply = state.conversation.chat.turns[-1]
    shown = list(window.chat.transcript.turns.rows.values())[-1]
    assert state.deployments.active.plan.nodes == ("Studio", "mini")
    assert "Paris" in next(iter(shown.body.rows.values())).toPlainText()
    assert "tok/s" in shown.footer.text()

    timeline, plots = state.metrics.timeline, window.plots
    until(lambda: len(timeline.series.tokens) == reply.completion_tokens)
    until(lambda: len(state.metrics.capacities) == 2)
    state.metrics.changed.emit()
    tokens = timeline.series.tokens
    studio_compute, mini_compute, _, rest = plots.latency.bars
    for column, bars in enumerate((studio_compute, mini_compute)):
        assert np.allclose(bars.tops - bars.floors, tokens.timings_ms[:, column, 0])
        assert np.all(bars.tops > bars.floors)
    assert np.all(rest.tops >= tokens.latency_ms - 1e-6)
    until(lambda: [entry.name for entry in plots.links.legend.entries] == ["Studio ↔ mini"])
    assert plots.caption.text().startswith("SmolLM2 135M")
    for curve in plots.links.curves:
        assert set(tokens.ended_s[1:]) <= set(curve.ends_s)
        assert curve.values.max() > 0
    assert "of each token" in plots.sentence.text()

    path = tmp_path / "measurements.csv"
    state.metrics.export(path, failed=print)

    choose(window, Submenu.MODEL, "From Hugging Face")
    answer_sheet(window, f"https://huggingface.co/{smollm}")
    until(lambda: state.plan_draft.placement)
    drag_layers(window, range(10, 30), "mini").release()
    click(window.placement.toolbar.apply)
    until(lambda: str(state.deployments.active.plan) == "Studio:0-9,mini:10-29")
    until(lambda: state.deployments.active.state == "ready")
    for screen in window.sidebar.screens:
        window.show_screen(screen)
        assert layout_flaws(window) == []

    state.close()
    rows = [row for row in csv.DictReader(path.open()) if row["token_index"]]
    assert len(rows) == reply.completion_tokens
    assert float(rows[-1]["Studio to mini share_of_capacity"]) > 0
