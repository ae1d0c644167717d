"""Input processing: a request is tokenized, checked against the model and made ready to run."""

from dataclasses import dataclass

from thunderloom.domain.request import Request
from thunderloom.domain.sampling import Sampling
from thunderloom.engine.inputs.tokenize import (
    Prompt,
    PromptTooLongError,
    require_in_vocabulary,
    tokenize_request,
)
from thunderloom.engine.inputs.tokenizer_info import TokenizerInfo
from thunderloom.engine.sampling.grammar import Grammar, compile_grammar
from thunderloom.engine.sampling.sampler import with_defaults

_EFFORT_BUDGETS = {"low": 1024, "medium": 8192}  # for templates that read no effort


@dataclass(frozen=True)
class ProcessedRequest:
    id: str
    tokenizer_info: TokenizerInfo
    prompt: Prompt
    sampling: Sampling
    max_tokens: int
    reasoning_budget: int | None
    grammar: Grammar | None
    system_tokens: int = 0  # found only for a model that resumes from saved states


def process_request(request: Request, info: TokenizerInfo, context_tokens: int) -> ProcessedRequest:
    prompt = tokenize_request(request, info, context_tokens)
    room = context_tokens - len(prompt.tokens)
    if room <= 0:
        raise PromptTooLongError.of_length(request, len(prompt.tokens), context_tokens)
    sampling = with_defaults(request.sampling, info.defaults)
    require_in_vocabulary("sampling.logit_bias", list(sampling.logit_bias), info)

    rules, grammar = prompt.rules, None
    if rules.needs_grammar:
        grammar = compile_grammar(prompt.chat_format, rules, prompt.opening, info.llg_tokenizer)
    budget = request.reasoning_budget
    if budget is None and request.reasoning_effort and info.efforts is None:
        budget = _EFFORT_BUDGETS.get(request.reasoning_effort)
    max_tokens = min(room, sampling.max_tokens or room)
    return ProcessedRequest(request.id, info, prompt, sampling, max_tokens, budget, grammar)


def count_tokens(request: Request, info: TokenizerInfo, context_tokens: int) -> int:
    try:
        return len(tokenize_request(request, info, context_tokens).tokens)
    except PromptTooLongError as error:
        if error.tokens is None:
            raise
        return error.tokens
