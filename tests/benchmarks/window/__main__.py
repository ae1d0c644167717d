"""Drives the real window, on Xvfb except on macOS, and prints a table of frame times."""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

from tests.benchmarks.window import fake_agent, scenes
from tests.benchmarks.window.frame_timer import HEADING, FrameTimer, SceneTimes
from thunderloom.protocol.home import Home
from thunderloom_app.main import Application
from thunderloom_app.state.app_state import AppState
from thunderloom_app.views.window.main_window import MainWindow

_MAX_BLOCK_MS = 50
_FRAME_MS = 16


@contextmanager
def screen():
    """Start Xvfb, except on macOS, which has a display."""
    if sys.platform == "darwin":
        yield
        return
    command = "Xvfb", "-displayfd", "1", "-screen", "0", "1440x900x24", "-nolisten", "tcp"
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            os.environ |= {"DISPLAY": f":{int(server.stdout.readline())}", "QT_QPA_PLATFORM": "xcb"}
            yield
        finally:
            server.terminate()


@contextmanager
def agent(speed):
    with tempfile.TemporaryDirectory() as folder:
        home, spawn = Home(Path(folder)), multiprocessing.get_context("spawn")
        process = spawn.Process(target=fake_agent.run, args=(home, speed))
        process.start()
        try:
            scenes.save_chats(home)
            while not home.contact():
                assert process.is_alive(), "The scripted agent has failed."
                time.sleep(0.1)
            yield home
        finally:
            process.terminate()
            process.join()


@contextmanager
def open_window(home):
    application = Application()
    with closing(AppState(home)) as state:
        window = MainWindow(state)
        application.adopt(window)
        window.show()
        yield window
    application.shutdown()


def time_frames(window, clock):
    timer = FrameTimer(window, clock)
    scenes.play(window, timer.start)
    whole = SceneTimes.total(timer.scene_times)
    print(HEADING, *timer.scene_times, whole, sep="\n")
    return whole.block_ms < _MAX_BLOCK_MS and whole.p95_ms < _FRAME_MS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["frames", "memory"])
    parser.add_argument(
        "--cpu", action="store_true", help="use thread CPU time, for a busy machine"
    )
    parser.add_argument("--speed", type=float, default=30, help="speed-up of the simulated hour")
    options = parser.parse_args()
    is_hour = options.part == "memory"
    with screen(), agent(options.speed if is_hour else 1) as home, open_window(home) as window:
        clock = time.thread_time if options.cpu else time.perf_counter
        passed = scenes.check_memory_over_an_hour(window) if is_hour else time_frames(window, clock)
    sys.exit(0 if passed else "A target was missed.")


if __name__ == "__main__":
    main()
