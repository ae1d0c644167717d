"""The Benchmark sheet, on one real agent."""

from PySide6.QtGui import QGuiApplication

from tests.app.driving import click, press, sheet, until, visible_text
from thunderloom.bench.settings import BenchmarkSettings
from thunderloom_app.views.commands import Command


def test_a_benchmark_can_be_cancelled_and_copied_and_reports_a_stopped_model(
    start_agents, open_window, tiny_model
):
    (studio,) = start_agents("Studio")
    window = open_window(studio.home)
    state, button = window.state, window.placement.toolbar.benchmark

    def running():
        return sum(stats.running for stats in state.deployments.active.tallies)

    window.commands[Command.BENCHMARK].trigger()
    assert "No model is running" in visible_text(sheet(window))
    assert not button.isVisible()
    press(sheet(window), "OK")

    state.run_model(str(tiny_model))
    state.benchmark.settings = BenchmarkSettings(prompt_tokens=32, max_tokens=8000, streams=1)
    click(button)
    until(lambda: "Run 1 of 5: one stream" in visible_text(sheet(window)) and running())
    press(sheet(window), "Cancel")
    until(lambda: not running())
    assert state.deployments.active.tallies[0].generated_tokens < 8000

    state.benchmark.settings = BenchmarkSettings(runs=1, prompt_tokens=32, max_tokens=4, streams=2)
    click(button)
    results = sheet(window)
    press(results, "Copy")
    for text in (visible_text(results), QGuiApplication.clipboard().text()):
        assert "2 streams of 4 tokens" in text
        assert "nothing to compress" in text

    state.deployments.stop(state.deployments.active)
    until(lambda: not state.deployments.all)
    press(results, "Run Again")
    until(lambda: "stopped" in visible_text(results))
    assert "2 streams" not in visible_text(results)
