"""Tokenizes a request's prompt, in bounded memory, and refuses tokens that the model lacks."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.request import Request
from thunderloom.engine.formats.chat_format import ChatFormat
from thunderloom.engine.formats.reply import ReplyRules
from thunderloom.engine.inputs.pictures import PromptPictures
from thunderloom.engine.inputs.prompt import render_chat
from thunderloom.engine.inputs.tokenizer_info import TokenizerInfo
from thunderloom.engine.vision.spans import PictureSpan
from thunderloom.planner.memory_model.footprint import USUAL_CHARACTERS_PER_TOKEN

_MAX_CHARACTERS_PER_TOKEN = 64  # far beyond real text
_SLICE_CHARACTERS = 32_768
_COUNTED_CONTEXTS = 4  # past this, counting a prompt that will be refused is not worth the time


@dataclass(frozen=True)
class Prompt:
    tokens: list[int]
    chat_format: ChatFormat = field(default_factory=ChatFormat)
    rules: ReplyRules = field(default_factory=ReplyRules)
    opening: str = ""  # the end of the prompt that is also the beginning of the reply
    is_continued: bool = True  # the reply goes on from the prompt's last word
    pictures: tuple[PictureSpan, ...] = ()


class PromptTooLongError(ThunderloomError):
    tokens: int | None = None  # None if it was too long to count

    @classmethod
    def of_length(
        cls, request: Request, tokens: int | None, context_tokens: int
    ) -> "ThunderloomError":
        length = f"{tokens:,} tokens" if tokens else f"{request.characters:,} characters"
        error = cls.in_field(
            "messages" if request.messages else "prompt",
            f"The prompt has {length}, and the context holds {context_tokens:,} tokens.",
            "Shorten it, start a new chat, or deploy with a longer context.",
            code="too_long",
        )
        error.tokens = tokens
        return error


def tokenize_request(request: Request, info: TokenizerInfo, context_tokens: int) -> Prompt:
    if request.characters > context_tokens * _MAX_CHARACTERS_PER_TOKEN:
        raise PromptTooLongError.of_length(request, None, context_tokens)
    if request.prompt is not None:
        tokens = _raw_tokens(request, request.prompt, info, context_tokens)
        return Prompt(tokens, rules=ReplyRules.of(request))
    for name in ("tools", "json_schema"):
        _require_known_text(name, request.model_dump(include={name}), info)
    rules = ReplyRules.of(request)
    pictures = PromptPictures(info.tower) if request.pictures else None
    chat = render_chat(request, rules, info, pictures)
    tokens = _encode(request, chat.text, info, context_tokens, add_special_tokens=False)
    spans: tuple[PictureSpan, ...] = ()
    if pictures:
        soft_token = info.tokenizer.convert_tokens_to_ids(pictures.soft_token)
        tokens, spans = pictures.placed(tokens, soft_token)
    require_in_vocabulary("messages", tokens, info)
    is_continued = request.continue_final_message
    return Prompt(tokens, info.chat_format, rules, chat.opening, is_continued, spans)


def require_in_vocabulary(field: str, tokens: Sequence[int], info: TokenizerInfo) -> None:
    """MLX does not check an index, so such a token would read memory past the embedding."""
    token = max(tokens, default=0)
    if token < info.vocab_size:
        return
    if token < info.tokenizer_size:
        text = info.tokenizer.decode([token])
        cause = f"The model has no token {token}, which its tokenizer makes of {text!r}."
        raise ThunderloomError.in_field(field, cause, "Remove it, or write it another way.")
    fix = f"Use ids below {info.vocab_size}."
    raise ThunderloomError.in_field(field, f"The model has no token {token}.", fix)


def _raw_tokens(
    request: Request, prompt: str | Sequence[int], info: TokenizerInfo, context_tokens: int
) -> list[int]:
    if isinstance(prompt, str):
        has_start = bool(info.tokenizer.bos_token) and prompt.startswith(info.tokenizer.bos_token)
        tokens = _encode(request, prompt, info, context_tokens, add_special_tokens=not has_start)
    else:
        tokens = list(prompt)
    if not tokens:
        raise ThunderloomError.in_field("prompt", "The prompt is empty.", "Give it some text.")
    require_in_vocabulary("prompt", tokens, info)
    return tokens


def _encode(
    request: Request, text: str, info: TokenizerInfo, context_tokens: int, add_special_tokens: bool
) -> list[int]:
    """Tokenizing takes far more memory than the text, so a long one is first counted in slices."""
    if len(text) > max(_SLICE_CHARACTERS, context_tokens * USUAL_CHARACTERS_PER_TOKEN):
        count = 0
        for piece in _slices(text):
            if count > context_tokens * _COUNTED_CONTEXTS:
                raise PromptTooLongError.of_length(request, None, context_tokens)
            count += len(info.tokenizer.encode(piece, add_special_tokens=False))
        if count >= context_tokens:
            raise PromptTooLongError.of_length(request, count, context_tokens)
    return list(info.tokenizer.encode(text, add_special_tokens=add_special_tokens))


def _slices(text: str) -> Iterator[str]:
    """Cut before a space where there is one, since tokens begin there anyway."""
    start = 0
    while start < len(text):
        end = start + _SLICE_CHARACTERS
        if end < len(text):
            end = max(text.rfind(" ", start, end), end - _SLICE_CHARACTERS // 2)
        yield text[start:end]
        start = end


def _require_known_text(field: str, value: object, info: TokenizerInfo) -> None:
    """Refuse a JSON value that holds the text of an added token which the model lacks."""
    if info.texts_outside_model:
        written = json.dumps(value, ensure_ascii=False)
        found = [text for text in info.texts_outside_model if text in written]
        require_in_vocabulary(field, info.tokenizer.convert_tokens_to_ids(found), info)
