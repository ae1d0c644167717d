"""Opens the proposers that a deployment's `speculation` calls for, on its leader."""

import traceback
from contextlib import nullcontext

from mlx_lm.tokenizer_utils import TokenizerWrapper

from thunderloom.domain.problem import ThunderloomError
from thunderloom.engine.loading.adapter_view import model_view
from thunderloom.engine.loading.drafter import open_drafter
from thunderloom.engine.loading.model import open_model
from thunderloom.engine.model_runner import ModelRunner
from thunderloom.engine.schedule.speculation import BatchProposer, OneByOne, ProposerConfig
from thunderloom.engine.speculative.draft_model import open_draft_model
from thunderloom.engine.speculative.ngram_proposer import NgramProposer
from thunderloom.engine.speculative.taps import EMBEDDING, OUTPUT_HEAD, outer_module
from thunderloom.planner.prediction.drafts import USUAL_ACCEPTANCE, draft_counts
from thunderloom.protocol.worker import WorkerConfig

_CHECK_TOKENS, _DRAFTER_CHECK_TOKENS = 16, 4


def open_proposers(
    config: WorkerConfig, runner: ModelRunner, tokenizer: TokenizerWrapper, float32: bool
) -> list[ProposerConfig]:
    spec, method = config.assignment.spec, config.assignment.workload.tuning.speculation
    proposers = []
    if spec.draft and spec.draft.drafter:
        try:
            proposers.append(_drafter(config, runner, float32))
        except ThunderloomError:
            if method != "auto":
                raise
            traceback.print_exc()  # nobody asked for it, so the model runs without it
    elif draft_model := open_draft_model(config, tokenizer, float32):
        proposers.append(with_draft_model(draft_model))
    if method in ("auto", "lookup"):  # costs nothing to check, and is seldom accepted
        proposers.append(ProposerConfig(OneByOne(NgramProposer()), 0.3, check_every=1))
    return proposers


def with_draft_model(proposer: BatchProposer) -> ProposerConfig:
    return ProposerConfig(proposer, USUAL_ACCEPTANCE, _CHECK_TOKENS, max_sequences=1)


def _drafter(config: WorkerConfig, runner: ModelRunner, float32: bool) -> ProposerConfig:
    spec = config.assignment.spec
    assert spec.draft
    assert spec.draft.drafter
    drafter, own = spec.draft.drafter, config.draft_folders
    with (
        model_view(config.folders, with_tokenizer=False) as view,
        nullcontext(view)
        if drafter.is_embedded or own is None
        else model_view(own, with_tokenizer=False) as own_view,
    ):
        # The stage's own modules have hooks, and in a tensor stage only a slice of their weights.
        target = open_model(view, spec.name)
        held = runner.shards[max(runner.shards)].model_shard.model
        for names in () if runner.tp_group else (EMBEDDING, OUTPUT_HEAD):
            if (module := outer_module(target, *names)) is not None:
                module.update(outer_module(held, *names).parameters())
        proposer = open_drafter(spec, target, view, own_view, float32)
    counts = draft_counts(drafter)
    return ProposerConfig(
        proposer, USUAL_ACCEPTANCE, _DRAFTER_CHECK_TOKENS, counts, is_drafter=True
    )
