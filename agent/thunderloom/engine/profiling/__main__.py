"""The profiler's entry point: one job in, progress and timings out. It exits with its agent."""

import os
import sys
import threading
import traceback
from typing import NoReturn

from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.engine.patches.openblas import load_openblas
from thunderloom.engine.patches.transformers_stub import stub_transformers
from thunderloom.protocol.profiling import ProfilerInput, ProfilerOutput


def main() -> NoReturn:
    lines = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a library prints goes to the log
    job = ProfilerInput.model_validate_json(sys.stdin.buffer.readline())
    threading.Thread(target=_end_with_the_agent, daemon=True).start()

    def send(line: ProfilerOutput) -> None:
        print(line.model_dump_json(), file=lines, flush=True)

    load_openblas()
    stub_transformers()
    from thunderloom.engine.profiling.profiler import profile

    try:
        send(ProfilerOutput(timings=profile(job, send)))
    except ThunderloomError as error:
        send(ProfilerOutput(problem=error.problems[0]))
    except Exception as error:
        traceback.print_exc()
        cause = f"{job.order.spec.name} cannot be profiled: {type(error).__name__}: {error}."
        fix = "Check that its config.json is whole, and that mlx-lm runs this model."
        send(ProfilerOutput(problem=Problem(code="model", cause=cause, fix=fix)))
    _exit()


def _end_with_the_agent() -> NoReturn:
    sys.stdin.buffer.read()
    _exit()


def _exit() -> NoReturn:
    try:
        if device := sys.modules.get("thunderloom.engine.device"):  # or nothing is wired yet
            device.release_wired_memory()
    finally:
        os._exit(0)


if __name__ == "__main__":
    main()
