"""Lets the benchmark slow one worker down, or force timed steps, by writing to its state folder."""

import os
import sys
import time
from pathlib import Path


def setting(name):
    path = Path(os.environ["ATTRIBUTION_SETTINGS"], name)
    return path.read_text() if path.exists() else ""


def install():
    from mlx_lm.models.llama import MLP

    from thunderloom.engine.loop.timed_steps import TimedStepPolicy

    run_mlp, take_turn = MLP.__call__, TimedStepPolicy.take_turn

    def delayed(self, x):
        if delay_ms := setting("delay_ms"):
            time.sleep(float(delay_ms) / 1000)
        return run_mlp(self, x)

    def forced(self, step):
        is_due = take_turn(self, step)
        return {"always": bool(step.tokens), "never": False}.get(setting("timed"), is_due)

    MLP.__call__, TimedStepPolicy.take_turn = delayed, forced


if "thunderloom.engine" in sys.orig_argv:
    install()
