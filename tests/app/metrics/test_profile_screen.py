"""The Profile screen, on one real agent."""

import json

import psutil

from tests.app.driving import press, until, visible_text
from tests.support.cluster import thunderloom
from thunderloom_app.views.commands import Command


def test_a_profile_can_be_cancelled_and_a_finished_one_is_shown_and_cached(
    start_agents, open_window, tiny_model, tmp_path, monkeypatch
):
    (agent,) = start_agents("Studio")
    window = open_window(agent.home)
    page, state, children = window.profile, window.state, psutil.Process(agent.pid).children
    state.profiles.profile(str(tmp_path))
    page.started.emit()
    until(lambda: "config.json cannot be read" in visible_text(page))

    state.profiles.choose(str(tiny_model), 32)
    window.commands[Command.PROFILE].trigger()
    until(lambda: "Starting…" in visible_text(page) and children())
    press(page, "Cancel")
    until(lambda: not children())
    assert not state.agent.status.this_mac.speeds

    press(page, "Profile")
    until(lambda: "tok/s" in visible_text(page) and state.agent.status.this_mac.speeds)
    assert {"Studio", "RMSNorm", "Logits"} <= set(visible_text(page).splitlines())
    assert "Experts" not in visible_text(page)
    press(page, "Prefill")
    until(
        lambda: (
            "for a chunk of 32 tokens" in visible_text(page) and "Logits" not in visible_text(page)
        )
    )

    monkeypatch.setenv("THUNDERLOOM_HOME", str(agent.home.path))
    (node,) = json.loads(thunderloom("profile", tiny_model, "--context", 32, "--json").stdout)[
        "nodes"
    ]
    assert node["cached"]
    assert node["decode"]["total_ms"] == state.profiles.finished["Studio"].timings.decode.total_ms
