"""The embedding worker's entry point. It exits on its first error, and when its agent does."""

import os
import sys
import threading
import traceback
from queue import SimpleQueue

from thunderloom.domain.base import Frozen
from thunderloom.domain.problem import ThunderloomError
from thunderloom.engine.out_of_memory import is_out_of_memory
from thunderloom.engine.patches.openblas import load_openblas
from thunderloom.protocol.embedding import TEXTS_PER_JOB, Alive, EmbeddingConfig, EmbedJob
from thunderloom.protocol.worker import Failed


def main() -> None:
    events = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints goes to the log
    config = EmbeddingConfig.model_validate_json(sys.stdin.buffer.readline())
    jobs: SimpleQueue[EmbedJob] = SimpleQueue()
    threading.Thread(target=_listen, args=(jobs,), daemon=True).start()

    def send(event: Frozen) -> None:
        events.write(event.model_dump_json().encode() + b"\n")
        events.flush()

    load_openblas()
    from thunderloom.engine.embedding.embedder import Embedder

    try:
        embedder = Embedder.load(config)
        send(Alive())
        while True:
            for done in embedder.run(_waiting(jobs), lambda: send(Alive())):
                send(done)
    except Exception as error:
        traceback.print_exc()
        known = error if isinstance(error, ThunderloomError) else _explain(error, config)
        send(Failed(problem=known.problems[0].on(config.node)))
    finally:
        os._exit(1)


def _explain(error: Exception, config: EmbeddingConfig) -> ThunderloomError:
    cause = f"{config.spec.name} failed: {type(error).__name__}: {error!s:.300}."
    if is_out_of_memory(error):
        return ThunderloomError.of("memory", cause, "Close other apps, or stop a model.")
    return ThunderloomError.of("model", cause, "Use another copy or conversion of the model.")


def _listen(jobs: SimpleQueue[EmbedJob]) -> None:
    try:
        for line in sys.stdin.buffer:
            jobs.put(EmbedJob.model_validate_json(line))
    finally:
        os._exit(0)


def _waiting(jobs: SimpleQueue[EmbedJob]) -> list[EmbedJob]:
    """The next job and those behind it, so that small requests share a batch."""
    taken = [jobs.get()]
    while not jobs.empty() and sum(len(job.texts) for job in taken) < TEXTS_PER_JOB:
        taken.append(jobs.get())
    return taken


if __name__ == "__main__":
    main()
