"""Converts Kimi's tiktoken.model to a Hugging Face tokenizer.

The file holds only the ranked tokens. The split pattern and the reserved tokens are in the
repository's tokenization_kimi.py, which is never run, and are the same from K2 to K3.
"""

from base64 import b64decode
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer
from transformers.convert_slow_tokenizer import TikTokenConverter

from thunderloom.domain.problem import ThunderloomError

_RESERVED_TOKENS = 256
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
SPLIT_PATTERN = "|".join(
    (
        r"[\p{Han}]+",
        f"{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTION}",
        f"{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTION}",
        r"\p{N}{1,3}",
        r" ?[^\s\p{L}\p{N}]+[\r\n]*",
        r"\s*[\r\n]+",
        r"\s+(?!\S)",
        r"\s+",
    )
)


def convert(file: Path, added_tokens: Any) -> Tokenizer:
    """`added_tokens` is tokenizer_config.json's `added_tokens_decoder`: reserved tokens' names."""
    ranks = _read_ranks(file)
    names = {int(token): entry["content"] for token, entry in (added_tokens or {}).items()}
    reserved = range(len(ranks), len(ranks) + _RESERVED_TOKENS)
    if min(names, default=0) >= reserved.stop:
        raise _damaged(f"{file} is cut off: it has {len(ranks):,} tokens of {min(names):,}.")
    special = [names.get(token, f"<|reserved_token_{token}|>") for token in reserved]
    converter = TikTokenConverter(pattern=SPLIT_PATTERN, extra_special_tokens=special)
    # tiktoken's own reader leaves a copy of each file in the temporary folder.
    vars(converter)["load_tiktoken_bpe"] = lambda _: ranks
    return converter.converted()


def _read_ranks(file: Path) -> dict[bytes, int]:
    try:
        lines = (line.split() for line in file.read_bytes().splitlines() if line)
        ranks = {b64decode(token, validate=True): int(rank) for token, rank in lines}
    except ValueError as error:
        raise _damaged(f"{file} is cut off, or is not a tiktoken vocabulary.") from error
    if not ranks or sorted(ranks.values()) != list(range(len(ranks))):
        raise _damaged(f"{file} lacks some of its tokens.")
    return ranks


def _damaged(cause: str) -> ThunderloomError:
    return ThunderloomError.of("model", cause, "Download or copy the model again.")
