import mlx.core as mx
import pytest

from thunderloom.domain.tuning import Compression
from thunderloom.engine.compression.comparison import MAX_TOKENS, CompressionComparison
from thunderloom.engine.loop.step import Close, Open
from thunderloom.protocol.worker import Compare

KINDS = ("16-bit", "8-bit", "top-k")
COMMAND = Compare(request_id="r", compressions=[Compression(kind=kind) for kind in KINDS])
# The probabilities of three tokens, and the bytes for each token.
ANSWERS = {
    "none": ([0.75, 0.25, 0], 100),
    "16-bit": ([0.75, 0.25, 0], 50),
    "8-bit": ([0.25, 0.5, 0.25], 25),
    "top-k": ([float("nan")] * 3, 10),
}


def answer(comparison, steps):
    results = []
    for step in steps:
        probabilities, size = ANSWERS[step.compression.kind]
        tokens = sum(map(len, step.tokens))
        logits = mx.broadcast_to(mx.log(mx.array(probabilities)) + 3, (1, tokens, 3))
        results.append(
            comparison.process_step(step, logits if step.needs_logits else None, size * tokens)
        )
    assert not any(results[:-1])
    return results[-1]


def operations(steps):
    return [type(operation) for step in steps for operation in step.operations]


@pytest.mark.parametrize(("context_tokens", "length"), [(8192, MAX_TOKENS), (20, 20)])
def test_each_compression_runs_the_same_tokens_on_a_fresh_cache(
    tokenizer_info_of, context_tokens, length
):
    steps = list(
        iter(
            CompressionComparison(COMMAND, tokenizer_info_of("strict"), context_tokens).next_step,
            None,
        )
    )
    read = dict.fromkeys(ANSWERS, ())
    for step in steps:
        assert step.cache < 0
        for row in step.tokens if step.needs_logits else ():
            assert len(row) <= 16
            read[step.compression.kind] += row
    assert len(set(read.values())) == 1
    assert len(read["none"]) == length
    assert operations(steps) == [Open, Close] * (1 + len(ANSWERS))


def test_effects_follow_their_definitions(tokenizer_info_of):
    comparison = CompressionComparison(COMMAND, tokenizer_info_of("strict"), 40)
    plain, same, moved, broken = answer(comparison, list(iter(comparison.next_step, None))).effects
    assert (plain.link_bytes_per_token, plain.saved, plain.kl_divergence) == (100, 0, 0)
    assert (same.saved, same.kl_divergence, same.top1_agreement) == (0.5, 0, 1)
    assert (moved.saved, moved.top1_agreement) == (0.75, 0)
    assert moved.kl_divergence == pytest.approx(0.75 * 1.098612 - 0.25 * 0.693147, abs=1e-5)
    assert broken.kl_divergence is None


@pytest.mark.parametrize("sent", [0, 1])
def test_a_cancelled_comparison_only_frees_its_cache(tokenizer_info_of, sent):
    comparison = CompressionComparison(COMMAND, tokenizer_info_of("strict"), 8192)
    steps = [comparison.next_step() for _ in range(sent)]
    comparison.cancel()
    steps += iter(comparison.next_step, None)
    assert (len(steps), operations(steps)) == (sent + 1, [Open, Close])
    assert answer(comparison, steps).effects == ()
