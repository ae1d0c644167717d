"""The worker's entry point. It exits on its first error, and when its agent does."""

import traceback

from thunderloom.engine.agent_pipe import AgentPipe
from thunderloom.engine.patches.openblas import load_openblas
from thunderloom.engine.patches.transformers_stub import stub_transformers
from thunderloom.protocol.app_nap import prevent_app_nap
from thunderloom.protocol.imports import uncollected_imports


def main() -> None:
    pipe = AgentPipe()
    openblas = load_openblas()
    assignment = pipe.config.assignment
    if assignment.node != assignment.replica.leader:
        stub_transformers()
    with uncollected_imports():
        from thunderloom.engine.device import release_wired_memory
        from thunderloom.engine.worker import describe_failure, serve

    pipe.before_exit = release_wired_memory
    prevent_app_nap()
    try:
        serve(pipe, openblas)
    except Exception as error:
        traceback.print_exc()
        pipe.send(describe_failure(error, assignment))
    finally:
        pipe.exit(1)


if __name__ == "__main__":
    main()
