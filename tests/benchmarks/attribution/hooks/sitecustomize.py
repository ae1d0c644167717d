"""Lets the benchmark slow one worker down, or log its steps, by writing to its state folder."""

import json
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

    run_mlp, observe = MLP.__call__, TimedStepPolicy.observe

    def delayed(self, x):
        if delay_ms := setting("delay_ms"):
            time.sleep(float(delay_ms) / 1000)
        if row_ms := setting("row_ms"):  # work that a tensor stage divides
            time.sleep(float(row_ms) * self.up_proj.weight.shape[0] / 1000)
        return run_mlp(self, x)

    def logged(self, step, is_timed, lap_ms):
        observe(self, step, is_timed, lap_ms)
        if setting("log_steps"):
            with Path(os.environ["ATTRIBUTION_SETTINGS"], "steps").open("a") as log:
                print(json.dumps([is_timed, lap_ms]), file=log)

    MLP.__call__, TimedStepPolicy.observe = delayed, logged


if any(word.startswith("thunderloom.engine") for word in sys.orig_argv):
    install()
