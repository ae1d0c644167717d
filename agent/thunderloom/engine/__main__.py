"""The worker's entry point. It exits on its first error, and when its agent does."""

import gc
import os
import traceback

from thunderloom.engine.agent_pipe import AgentPipe
from thunderloom.engine.patches.openblas import load_openblas
from thunderloom.engine.patches.transformers_stub import stub_transformers


def main() -> None:
    pipe = AgentPipe()
    openblas = load_openblas()
    assignment = pipe.config.assignment
    if assignment.node != assignment.replica.leader:
        stub_transformers()
    gc.disable()
    from thunderloom.engine.worker import describe_failure, serve

    # Library objects live for ever, and a collection that scanned them would delay a token.
    gc.freeze()
    gc.enable()
    try:
        serve(pipe, openblas)
    except Exception as error:
        traceback.print_exc()
        pipe.send(describe_failure(error, assignment))
    finally:
        os._exit(1)  # MLX's threads may be waiting on a neighbour, and would block a clean exit


if __name__ == "__main__":
    main()
