"""What agents say about embedding models: to clients, to each other and to a worker's pipes."""

from typing import Annotated, Literal

from pydantic import Field

from thunderloom.domain.base import Frozen
from thunderloom.domain.embedding import Embeddings, EmbeddingSpec, EmbedRequest
from thunderloom.domain.node import DevicePin
from thunderloom.domain.problem import Problem
from thunderloom.protocol.route import Call, Stream
from thunderloom.protocol.worker import Failed

TEXTS_PER_JOB = 256  # so that the vectors fit in one message, and requests take turns


class EmbeddingConfig(Frozen):
    """An embedding worker's first line."""

    spec: EmbeddingSpec
    folder: str
    node: str
    device: DevicePin


class EmbedJob(EmbedRequest):
    number: int = 0
    first_index: int = 0  # of its texts, within the client's request


class JobDone(Frozen):
    type: Literal["done"] = "done"
    number: int
    outcome: Embeddings | Problem


class Alive(Frozen):
    """The worker has loaded its model, or finished a batch."""

    type: Literal["alive"] = "alive"


EmbeddingEvent = Annotated[JobDone | Alive | Failed, Field(discriminator="type")]

# From clients. It loads the model on demand.
EMBED = Stream[EmbedRequest, Embeddings]("embed", EmbedRequest, Embeddings)

# Between agents. Starting returns once the memory is reserved, and a job waits for the loading.
START_EMBEDDING = Call[EmbeddingSpec, None]("start-embedding", EmbeddingSpec, None)
STOP_EMBEDDING = Call[EmbeddingSpec, None]("stop-embedding", EmbeddingSpec, None)
RUN_JOB = Call[EmbedJob, Embeddings]("run-embed-job", EmbedJob, Embeddings)
