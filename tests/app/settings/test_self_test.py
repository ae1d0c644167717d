"""The Help menu's self-test, which is the real `thunderloom doctor --self-test`."""

import re

from tests.app.driving import press, sheet, until, visible_text
from thunderloom.protocol.home import Home
from thunderloom_app.views.commands import Command


def test_the_self_test_is_cancelled_cleanly_and_then_passes(open_window, tmp_path, monkeypatch):
    (scratch := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("MLX_DISABLE_COMPILE", "1")  # its cache of CPU kernels is in TMPDIR
    window = open_window(Home(tmp_path / "state"), connect=False)
    test = window.state.self_test

    window.commands[Command.SELF_TEST].trigger()
    until(lambda: test.checks)
    assert any(scratch.glob("thunderloom-*"))
    press(sheet(window), "Cancel")
    until(lambda: not any(scratch.glob("thunderloom-*")))

    window.commands[Command.SELF_TEST].trigger()
    until(lambda: "Models" in visible_text(sheet(window)))
    for topic in ("Pipeline", "Tensor", "Drafter", "Picture"):  # each wait has its own deadline
        until(lambda topic=topic: topic in visible_text(sheet(window)))
    until(lambda: not test.is_running)
    assert "Passed." in visible_text(sheet(window))

    test.save_report(saved := tmp_path / "saved.txt")
    report = until(lambda: saved.exists() and saved.read_text())
    assert report.splitlines()[1] == "Passed"
    for topic in ("Bonjour", "Keychain", "Grammar", "Drafter", "Picture", "Wired memory"):
        assert f"ok   {topic}: " in report
    assert report.count("the same 12 tokens as mlx-lm") == 2
    assert re.search(r"at [\d,]+ tokens/s, and mlx-lm at [\d,]+", report)
    assert "note Two Macs: No other Mac" in report
    assert not any(scratch.glob("thunderloom-*"))
