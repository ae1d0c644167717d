"""Input processing: a request is tokenized, checked against the model and made ready to run."""

from dataclasses import dataclass

from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.request import Request
from thunderloom.domain.sampling import Sampling
from thunderloom.engine.inputs.prompt import (
    Prompt,
    build_prompt,
    require_in_vocabulary,
    require_known_text,
)
from thunderloom.engine.inputs.tokenizer_info import TokenizerInfo
from thunderloom.engine.sampling.grammar import JsonGrammar
from thunderloom.engine.sampling.logits_processors import LogitsProcessors
from thunderloom.engine.sampling.sampler import with_defaults

_MAX_CHARACTERS_PER_TOKEN = 64  # far beyond real text; spares tokenizing a hopeless prompt


@dataclass(frozen=True)
class ProcessedRequest:
    tokenizer_info: TokenizerInfo
    prompt: Prompt
    sampling: Sampling
    max_tokens: int
    logits_processors: LogitsProcessors
    grammar: JsonGrammar | None


def tokenize_request(
    request: Request, tokenizer_info: TokenizerInfo, context_tokens: int
) -> Prompt:
    characters = len(request.prompt or "") + sum(len(item.content) for item in request.messages)
    if characters > context_tokens * _MAX_CHARACTERS_PER_TOKEN:
        raise _too_long(request, f"{characters:,} characters", context_tokens)
    return build_prompt(request, tokenizer_info)


def process_request(
    request: Request, tokenizer_info: TokenizerInfo, context_tokens: int
) -> ProcessedRequest:
    prompt = tokenize_request(request, tokenizer_info, context_tokens)
    room = context_tokens - len(prompt.tokens)
    if room <= 0:
        raise _too_long(request, f"{len(prompt.tokens):,} tokens", context_tokens)
    sampling = with_defaults(request.sampling, tokenizer_info.defaults)
    require_in_vocabulary("sampling.logit_bias", list(sampling.logit_bias), tokenizer_info)
    grammar = None
    if request.json_schema is not None and not request.must_call_tool:
        require_known_text("json_schema", request.json_schema, tokenizer_info)
        grammar = JsonGrammar.compile(request.json_schema, tokenizer_info.llg_tokenizer)
    logits_processors = LogitsProcessors(sampling, prompt.tokens, tokenizer_info.eos_token_ids)
    return ProcessedRequest(
        tokenizer_info,
        prompt,
        sampling,
        min(room, sampling.max_tokens or room),
        logits_processors,
        grammar,
    )


def _too_long(request: Request, length: str, context_tokens: int) -> ThunderloomError:
    return ThunderloomError.in_field(
        "messages" if request.messages else "prompt",
        f"The prompt has {length}, and the context holds {context_tokens:,} tokens.",
        "Shorten it, start a new chat, or deploy with a longer context.",
        code="too_long",
    )
