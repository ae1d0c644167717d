"""Taking rejected drafts back, against each sequence run alone without them."""

import pytest

from tests.support.architectures import NAMES, tiny_config
from tests.support.architectures.caching import exact, retract
from tests.support.architectures.pipeline import cut
from tests.support.architectures.stores import Stores, Texts
from tests.support.architectures.weights import opener
from tests.support.sweeps import sampled
from thunderloom.models.spec.architectures import architecture_of, architecture_table, splitting_of

USUAL = ["qwen3_5", "gemma3_text", "deepseek_v32"]  # recurrent, windowed, and with an index
VERDICTS = architecture_table().verdicts
ABLE = [
    n
    for n in NAMES
    if n in VERDICTS and VERDICTS[n].caching.batches and VERDICTS[n].caching.resumes
]


@pytest.mark.parametrize("name", sampled(ABLE, USUAL))
def test_a_model_that_retracts_forgets_exactly_the_rejected_tokens(name):
    config = tiny_config(name)
    open_model = opener(config)
    rules = splitting_of(architecture_of(config, name), config, len(open_model().layers))
    shards = cut(open_model, [] if 2 in rules.forbidden_cuts else [2])
    assert shards[0].retracts or name not in USUAL
    if shards[0].retracts:
        assert exact(retract, Stores(shards), Texts(open_model()))
