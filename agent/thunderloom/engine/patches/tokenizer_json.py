"""Repairs a tokenizer.json whose decoder or pre-tokenizer is not for its kind of vocabulary. Pure.

A byte-level vocabulary writes a space as Ġ, and SentencePiece as ▁. transformers 5 saves the steps
of the class that a model names, so conversions of Devstral have Ġ tokens and ▁ steps. mlx-lm
trusts the file: replies then show Ġ, and prompts may lose their spaces.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from thunderloom.domain.problem import ThunderloomError

_Json = dict[str, Any]

_BYTE_LEVEL = {
    "type": "ByteLevel",
    "add_prefix_space": False,
    "trim_offsets": False,
    "use_regex": False,
}
_SENTENCEPIECE_DECODER = {
    "type": "Sequence",
    "decoders": [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": 1, "stop": 0},
    ],
}
_WORD = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED_WORD = rf"[^\r\n\p{{L}}\p{{N}}]?(?:{_UPPER}*{_LOWER}+|{_UPPER}+{_LOWER}*)"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
# Overwriting the pre-tokenizer loses the split pattern. These are by size and first token.
_SPLIT_PATTERNS = {
    (131_072, "<unk>"): _CASED_WORD + r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + _SPACES,  # Mistral
    (128_000, "!"): _WORD + r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + _SPACES,  # Llama 3
    (151_643, "!"): _WORD + r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + _SPACES,  # Qwen 2 and 3
}


def with_matching_spaces(published: _Json, model_name: str) -> _Json:
    """Return `published` itself if it needs no repair."""
    vocabulary = published["model"]["vocab"]
    if not isinstance(vocabulary, dict):  # Unigram, which no class overwrites with BPE's steps
        return published
    # Gemma's vocabulary has both characters, so the commoner one decides.
    starts = Counter(token[:1] for token in vocabulary)
    decodes_bytes = _has_byte_level(published.get("decoder"))
    encodes_bytes = _has_byte_level(published.get("pre_tokenizer"), published.get("normalizer"))
    if starts["Ġ"] > starts["▁"] and not (decodes_bytes and encodes_bytes):
        encoding = {} if encodes_bytes else _byte_level_encoding(published, model_name)
        return published | encoding | {"decoder": _BYTE_LEVEL}
    if starts["▁"] > starts["Ġ"] and decodes_bytes and not encodes_bytes:
        return published | {"decoder": _SENTENCEPIECE_DECODER}
    return published


def _byte_level_encoding(published: _Json, model_name: str) -> _Json:
    model = published["model"]
    splits = [step for step in _steps(published.get("pre_tokenizer")) if step["type"] == "Split"]
    first = min(model["vocab"], key=model["vocab"].get)
    if pattern := _SPLIT_PATTERNS.get((len(model["vocab"]), first)):
        splits = [
            {
                "type": "Split",
                "pattern": {"Regex": pattern},
                "behavior": "Isolated",
                "invert": False,
            }
        ]
        model = model | {"ignore_merges": True}  # as tiktoken, which made these, does
    elif not splits and model.get("merges"):
        cause = (
            f"{model_name}'s tokenizer.json has a byte-level vocabulary and another kind's "
            "pre-tokenizer, which would drop every space."
        )
        raise ThunderloomError.of("model", cause, "Replace it with the original model's.")
    pre_tokenizer = {"type": "Sequence", "pretokenizers": [*splits, _BYTE_LEVEL]}
    return {"normalizer": None, "pre_tokenizer": pre_tokenizer, "model": model}


def _has_byte_level(*components: _Json | None) -> bool:
    return any(step["type"] == "ByteLevel" for each in components for step in _steps(each))


def _steps(component: _Json | None) -> Iterator[_Json]:
    if component and component["type"] == "Sequence":
        for key in ("normalizers", "pretokenizers", "decoders"):
            for inner in component.get(key, ()):
                yield from _steps(inner)
    elif component:
        yield component
