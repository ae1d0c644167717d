"""The worker's entry point. It exits on its first error, and when its agent does."""

import gc
import traceback

from thunderloom.engine.agent_pipe import AgentPipe
from thunderloom.engine.patches.openblas import load_openblas
from thunderloom.engine.patches.transformers_stub import stub_transformers
from thunderloom.protocol.app_nap import prevent_app_nap


def main() -> None:
    pipe = AgentPipe()
    openblas = load_openblas()
    assignment = pipe.config.assignment
    if assignment.node != assignment.replica.leader:
        stub_transformers()
    gc.disable()
    from thunderloom.engine.device import release_wired_memory
    from thunderloom.engine.worker import describe_failure, serve

    pipe.before_exit = release_wired_memory
    prevent_app_nap()

    # Library objects live for ever, and a collection that scanned them would delay a token.
    gc.freeze()
    gc.enable()
    try:
        serve(pipe, openblas)
    except Exception as error:
        traceback.print_exc()
        pipe.send(describe_failure(error, assignment))
    finally:
        pipe.exit(1)


if __name__ == "__main__":
    main()
