"""Runs a request's decoding strategy against any function from tokens to logits."""

import mlx.core as mx

from thunderloom.domain.request import Token
from thunderloom.engine.inputs.processor import process_request
from thunderloom.engine.sampling.batch import SampledBatch
from thunderloom.engine.sampling.beam_search import BeamSearch
from thunderloom.engine.sampling.strategy import SequentialSampling
from thunderloom.protocol.worker import ResumeState


def decode(request, tokenizer_info, logits_after):
    """Gives the prompt's text, and each sequence's token events and end."""
    processed = process_request(request, tokenizer_info, context_tokens=16_384)
    strategy = (
        BeamSearch(processed)
        if processed.sampling.num_beams > 1
        else SequentialSampling(processed, ResumeState())
    )
    tokens, sequences, events = processed.prompt.tokens, [], []
    while tokens:
        logits = logits_after(tokens, len(tokens) - len(processed.prompt.tokens))
        if isinstance(strategy, BeamSearch):
            result = strategy.advance(strategy.sample(logits))
        else:
            wanted = {(0, 0): strategy.wanted(logits[None], (0, 0))}
            result = strategy.advance(SampledBatch(logits[None], wanted)[0, 0])
        for part in result.parts:
            if isinstance(part, Token):
                events.append(part)
            else:
                sequences.append((events, part))
                events = []
        tokens = None if result.is_last else result.restart or [*tokens, result.token]
    return tokenizer_info.tokenizer.decode(processed.prompt.tokens), sequences


def saying(info, script, split=False):
    """Logits that say the script and then end. `split`: a token for each character."""
    pieces = script if split else [script]
    ids = [token for piece in pieces for token in info.tokenizer.encode(piece)]
    ids.append(min(info.eos_token_ids))
    return lambda _, done: 50.0 * (mx.arange(info.vocab_size) == ids[min(done, len(ids) - 1)])[None]
