"""The real scheduler against a stage whose caches are lists of tokens."""

import sys
from collections import deque
from dataclasses import dataclass, field
from typing import get_args

from hypothesis import strategies as st

from tests.support.specs import make_spec
from thunderloom.domain.deployment import Workload
from thunderloom.domain.tuning import Schedule, Tuning
from thunderloom.engine.loop import step as op
from thunderloom.engine.schedule.chunk_sizer import ChunkSizer
from thunderloom.engine.schedule.kv_cache_manager import CacheCapabilities, KVCacheManager
from thunderloom.engine.schedule.scheduler import Scheduler
from thunderloom.engine.schedule.speculation import OneByOne, ProposerConfig, SpeculationPolicy
from thunderloom.engine.speculative.ngram_proposer import NgramProposer
from thunderloom.planner.prediction.chunk_costs import ChunkCosts

BLOCK = 4
STATE_TOKENS = 6  # what a state costs

tunings = st.builds(
    Tuning,
    schedule=st.sampled_from(get_args(Schedule)),
    depth=st.none() | st.integers(1, 5),
    chunk_tokens=st.integers(1, 9),
    batch_limit=st.integers(1, 8),
    block_tokens=st.just(BLOCK),
    kv_bits=st.none(),
    speculation=st.sampled_from(["lookup", "off"]),
    draft_model=st.none(),
)


def next_token(history):
    """Mostly a cycle that prompt lookup can predict, with jumps that depend on the history."""
    return (history[-1] + 1 + (hash(tuple(history)) % 9 == 0)) % 5


def plain_reply(prompt, count, model=next_token):
    history = list(prompt)
    for _ in range(count):
        history.append(model(history))
    return history[len(prompt) :]


@dataclass(frozen=True)
class Costs:
    budget_tokens: int
    block_tokens: int

    def sequence(self, tokens):
        return tokens / self.budget_tokens

    @property
    def block(self):
        return self.block_tokens / self.budget_tokens

    @property
    def state(self):
        return STATE_TOKENS / self.budget_tokens


@dataclass
class FakeKVStore:
    """Refuses whatever a real store could not do."""

    rewind_limit: int = sys.maxsize
    block_tokens: int = BLOCK
    caches: dict = field(default_factory=dict)
    blocks: dict = field(default_factory=dict)
    states: dict = field(default_factory=dict)
    marks: dict = field(default_factory=dict)
    recorded: dict = field(default_factory=dict)  # the width of a cache's recorded step

    @property
    def held_tokens(self):
        padded = sum(len(rows) * max(map(len, rows)) for rows in self.caches.values())
        return padded + self.block_tokens * len(self.blocks) + STATE_TOKENS * len(self.states)

    def run(self, step, tokens=None):
        """Gives each row's tokens so far."""
        for operation in step.operations:
            self._apply(operation)
        if not step.tokens:
            return []
        rows = self.caches[step.cache]
        if step.cache in self.recorded:
            assert self.recorded[step.cache] is None
            self.recorded[step.cache] = len(step.tokens[0])
        else:
            assert len(rows) == 1 or len(step.tokens[0]) == 1 or self.rewind_limit == sys.maxsize
        if not any(isinstance(operation, op.Mark) for operation in step.operations):
            self.marks.pop(step.cache, None)
        for row, fed in zip(rows, tokens or step.tokens, strict=True):
            row += fed
        return [list(row) for row in rows]

    def _apply(self, operation):
        match operation:
            case op.Open(cache=cache, length=length, blocks=blocks, state=state):
                tokens = [token for block in blocks for token in self.blocks[block]]
                assert len(tokens) - self.block_tokens < length <= len(tokens)
                if length and self.rewind_limit < sys.maxsize:
                    assert self.states[state] == tokens[:length]
                self.caches[cache] = [tokens[:length]]
            case op.Close(cache=cache):
                del self.caches[cache]
            case op.KeepBlocks(cache=cache, start=start, stop=stop, blocks=blocks):
                (row,) = self.caches[cache]
                assert stop <= len(row)
                starts = range(start, stop, self.block_tokens)
                for block, at in zip(blocks, starts, strict=True):
                    self.blocks[block] = row[at : min(stop, at + self.block_tokens)]
            case op.KeepState(cache=cache, state=state):
                (row,) = self.caches[cache]
                self.states[state] = list(row)
            case op.Evict(blocks=blocks, states=states):
                for kept, numbers in ((self.blocks, blocks), (self.states, states)):
                    for number in numbers:
                        del kept[number]
            case op.Merge(caches=caches, into=into):
                self.caches[into] = [row for cache in caches for row in self.caches.pop(cache)]
            case op.Split(cache=cache, into=into):
                rows = self.caches.pop(cache)
                self.caches |= {part: [rows[n] for n in numbers] for part, numbers in into.items()}
            case op.Record(cache=cache):
                self.recorded[cache] = None
            case op.Retract(cache=cache, counts=counts):
                assert max(counts) < self.recorded.pop(cache)
                for row, count in zip(self.caches[cache], counts, strict=True):
                    del row[len(row) - count :]
            case op.Mark(cache=cache):
                self.marks[cache] = len(self.caches[cache][0])
            case op.Rewind(cache=cache, length=length):
                (row,) = self.caches[cache]
                assert length <= len(row) < self.rewind_limit or length == self.marks.pop(cache)
                del row[length:]


class Simulation:
    def __init__(
        self, tuning, stages, capabilities=None, budget_tokens=10**6, model=next_token, drafter=None
    ):
        capabilities = capabilities or CacheCapabilities()
        drafts = (
            SpeculationPolicy(ProposerConfig(OneByOne(NgramProposer()), 0.8, 1))
            if tuning.speculation == "lookup"
            else None
        )
        drafts = SpeculationPolicy(drafter) if drafter else drafts
        caches = KVCacheManager(
            Costs(budget_tokens, tuning.block_tokens), capabilities, tuning.block_tokens
        )
        chunks = ChunkSizer(tuning.chunk_tokens, stages, ChunkCosts(make_spec(), Workload()))
        self.scheduler = Scheduler(tuning, stages, caches, chunks, drafts)
        self.store = FakeKVStore(capabilities.rewind_limit, tuning.block_tokens)
        self.replies, self.scheduler_outputs, self.unfinished = {}, [], set()
        self.out = deque()
        self.step_ms = lambda scheduler_output: 1.0
        self._stages, self._budget_tokens, self._model = stages, budget_tokens, model
        self._ahead = None

    @property
    def is_done(self):
        return not self.unfinished

    def submit(self, prompt, count):
        request = self.scheduler.add_request("", prompt, len(prompt) + count, is_incremental=True)
        self.replies[request] = []
        self.unfinished.add(request)
        return request

    def cancel(self, request):
        if request in self.unfinished:
            self.unfinished.remove(request)
            self.scheduler.release(request)

    def send(self):
        (scheduler_output, tokens), self._ahead = (
            self._ahead or (self.scheduler.schedule(), None),
            None,
        )
        if scheduler_output:
            self.scheduler_outputs.append(scheduler_output)
            self.out.append((scheduler_output, self.store.run(scheduler_output.step, tokens)))
            assert self.store.held_tokens <= self._budget_tokens
        return scheduler_output and scheduler_output.step

    def complete_step(self):
        scheduler_output, rows = self.out.popleft()
        if (
            self._stages == 1
            and not self.out
            and (ahead := self.scheduler.schedule_ahead(scheduler_output))
        ):
            self._ahead = ahead, [(self._model(row),) for row in rows]
        self.scheduler.record_step(
            scheduler_output, self.step_ms(scheduler_output), self.step_ms(scheduler_output)
        )
        for scheduled, row in zip(scheduler_output.scheduled_requests, rows, strict=True):
            request, before = scheduled.request, len(row) - len(scheduler_output.step.tokens[0])
            for column in scheduler_output.logit_columns:
                if scheduled.is_current:
                    self.replies[request].append(token := self._model(row[: before + column + 1]))
                    self.scheduler.append_token(request, token)
                    if len(request.tokens) == request.max_length:
                        self.cancel(request)
        self.scheduler.finish_step(scheduler_output)

    def tick(self):
        """Fill the ring, then let one step come back. False if there was nothing to do."""
        while len(self.out) < self._stages and self.send():
            pass
        if was_busy := bool(self.out):
            self.complete_step()
        return was_busy

    def finish(self):
        while self.tick():
            pass
        assert self.is_done
