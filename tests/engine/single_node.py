"""The whole engine of a one-node plan, in this process, with a list in place of its agent."""

from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue

from tests.support.architectures.weights import describe_folder
from thunderloom.domain.deployment import Workload
from thunderloom.domain.plan import Plan, Stage
from thunderloom.domain.request import Prefill, Token
from thunderloom.domain.ring import Ring
from thunderloom.domain.tuning import Tuning
from thunderloom.engine.core import build_engine_core
from thunderloom.engine.disk_cache.restorer import Restorer
from thunderloom.engine.disk_cache.writer import EntryWriter
from thunderloom.engine.loading.model import open_model
from thunderloom.engine.loop.leader import Leader
from thunderloom.engine.loop.payloads import RingPayloads
from thunderloom.engine.model_runner import ModelRunner
from thunderloom.engine.schedule.speculation import OneByOne, SpeculationPolicy
from thunderloom.engine.speculative.proposers import open_proposers, with_draft_model
from thunderloom.engine.split.model_shard import ModelShard
from thunderloom.engine.split.stage_shard import shard_stage
from thunderloom.protocol.worker import Assignment, ModelFolders, Rejected, Submit, WorkerConfig


class _IdleError(Exception):
    pass


def always_draft(monkeypatch, count):
    """With the first proposer, whether or not that pays here."""
    monkeypatch.setattr(
        SpeculationPolicy, "_choices", lambda policy, _: [(1.0, count, policy._sources[0])]
    )


class Engine:
    def __init__(
        self,
        folder,
        tokenizer_info,
        context_tokens=512,
        concurrency=4,
        proposer=None,
        disk=None,
        **tuning,
    ):
        settings = Tuning(**tuning)
        draft = settings.draft_model and describe_folder(Path(settings.draft_model))
        spec = describe_folder(folder).drafted_for(settings, draft)
        stage = Stage.on("a", 0, spec.layer_count - 1)
        (replica,) = Plan.of(stage).replicas
        workload = Workload(context_tokens=context_tokens, concurrency=concurrency, tuning=settings)
        names = {"deployment": "d", "epoch": 1, "node": "a", "address": None, "secret": ""}
        assignment = Assignment(
            spec=spec, replica=replica, workload=workload, device="cpu", **names
        )
        self.config = WorkerConfig(
            assignment=assignment,
            folders=ModelFolders(model=str(folder)),
            device="cpu",
            float32_fits=True,
            draft_folders=draft and ModelFolders(model=settings.draft_model),
        )
        held = shard_stage(
            ModelShard(open_model(folder, spec.name), stage.layers), stage, spec, None, True
        )
        ring, self.writer = Ring.of(replica), disk and EntryWriter(disk)
        runner = ModelRunner(
            [held], None, True, settings, spec.draft and spec.draft.drafter, self.writer
        )
        self.proposers = open_proposers(self.config, runner, tokenizer_info.tokenizer, True)
        if proposer:
            self.proposers = [replace(with_draft_model(OneByOne(proposer)), max_sequences=8)]
        self._processed = SimpleQueue()
        self._core = build_engine_core(self, ring, runner, tokenizer_info, self.proposers)
        self._leader, self._runner = Leader(ring, None, self._core), runner
        self._commands, self._parts = deque(), defaultdict(list)
        self.stats = None

    def run(self, *requests):
        """All at once. Gives the tokens of each."""
        self._commands += [Submit(request=request) for request in requests]
        self._unprocessed = len(requests)
        with suppress(_IdleError):
            while order := self._leader.run():
                restorer = Restorer(RingPayloads(None), self.writer)
                self._core.finish_restore(order, restorer.restore(order, self._runner.disk_parts))
        if self.writer:
            self.writer.flush(30)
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
