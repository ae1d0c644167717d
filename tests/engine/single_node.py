"""The whole engine of a one-node plan, in this process, with a list in place of its agent."""

from collections import defaultdict, deque
from contextlib import suppress
from queue import SimpleQueue

from tests.support.architectures.weights import describe_folder
from thunderloom.domain.deployment import Workload
from thunderloom.domain.plan import Plan, Stage
from thunderloom.domain.request import Prefill, Token
from thunderloom.domain.ring import Ring
from thunderloom.domain.tuning import Tuning
from thunderloom.engine.core import build_engine_core
from thunderloom.engine.loading.model import open_model
from thunderloom.engine.loop.leader import Leader
from thunderloom.engine.model_runner import ModelRunner
from thunderloom.engine.split.model_shard import ModelShard
from thunderloom.engine.split.stage_shard import shard_stage
from thunderloom.protocol.worker import Assignment, ModelFolders, Rejected, Submit, WorkerConfig


class _IdleError(Exception):
    pass


class Engine:
    def __init__(
        self, folder, tokenizer_info, context_tokens=512, concurrency=4, proposer=None, **tuning
    ):
        spec = describe_folder(folder)
        stage = Stage.on("a", 0, spec.layer_count - 1)
        (replica,) = Plan.of(stage).replicas
        workload = Workload(
            context_tokens=context_tokens, concurrency=concurrency, tuning=Tuning(**tuning)
        )
        names = {"deployment": "d", "epoch": 1, "node": "a", "address": None, "secret": ""}
        assignment = Assignment(
            spec=spec, replica=replica, workload=workload, device="cpu", **names
        )
        self.config = WorkerConfig(
            assignment=assignment,
            folders=ModelFolders(model=str(folder)),
            device="cpu",
            float32_fits=True,
        )
        held = shard_stage(
            ModelShard(open_model(folder, spec.name), stage.layers), stage, spec, None, True
        )
        ring, runner = Ring.of(replica), ModelRunner([held], None, True, workload.tuning)
        self._processed = SimpleQueue()
        self._leader = Leader(
            ring, None, build_engine_core(self, ring, runner, tokenizer_info, proposer)
        )
        self._commands, self._parts = deque(), defaultdict(list)
        self.stats = None

    def run(self, *requests):
        """All at once. Gives the tokens of each."""
        self._commands += [Submit(request=request) for request in requests]
        self._unprocessed = len(requests)
        with suppress(_IdleError):
            self._leader.run()
        replies = [self._parts.pop(Submit(request=request).key) for request in requests]
        assert not [part for parts in replies for part in parts if isinstance(part, Rejected)]
        self.prefills = [next(p for p in parts if isinstance(p, Prefill)) for parts in replies]
        self.logprobs = [[p.logprob for p in parts if isinstance(p, Token)] for parts in replies]
        return [[part.id for part in parts if isinstance(part, Token)] for parts in replies]

    def next_command(self, timeout_s):
        if self._commands:
            return self._commands.popleft()
        if self._unprocessed:  # wait for them all, so that the batches are the same in every run
            self._unprocessed -= 1
            return self._processed.get()
        if timeout_s != 0:
            raise _IdleError
        return None

    def post(self, result):
        self._processed.put(result)

    def heartbeat(self, allowed_s):
        pass

    def send(self, output):
        self.stats = output.stats or self.stats
        for replied in output.replies:
            self._parts[replied.request_id].append(replied.part)
