"""The bytes that each token adds to a text. A token may hold only part of a character."""

import re

import llguidance
from mlx_lm.tokenizer_utils import TokenizerWrapper

_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")  # SentencePiece's
_SPECIAL = b"\xff"  # llguidance's prefix for a token that is not text


class TokenBytes:
    def __init__(self, tokenizer: TokenizerWrapper) -> None:
        from transformers.convert_slow_tokenizer import bytes_to_unicode  # not in followers

        self._byte_of = {character: byte for byte, character in bytes_to_unicode().items()}
        self._tokenizer = tokenizer
        self._size = len(tokenizer)
        self._known: dict[int, bytes] = {}
        # SentencePiece drops a text's first space, so each token is decoded after another.
        self._anchor = tokenizer.encode("a", add_special_tokens=False)[-1]
        self._anchor_length = len(self._decode([self._anchor]))

    def __getitem__(self, token: int) -> bytes:
        if token not in self._known:
            self._known[token] = self._look_up(token)
        return self._known[token]

    def at_start(self, token: int) -> bytes:
        """Its bytes as the first token of a text."""
        data = self[token]
        is_dropped = data.startswith(b" ") and not self._decode([token]).startswith(" ")
        return data[1:] if is_dropped else data

    def for_llguidance(self, size: int, eos_token_ids: list[int]) -> llguidance.LLTokenizer:
        """Only the end tokens are special, so a grammar sees the same text as the parser."""
        tokens = [self._look_up(token) for token in range(size)]
        for token in eos_token_ids:
            tokens[token] = _SPECIAL + tokens[token]
        wrapper = llguidance.TokenizerWrapper(_Vocabulary(tokens, eos_token_ids))
        return llguidance.LLTokenizer(wrapper, eos_token=eos_token_ids or None)

    def _look_up(self, token: int) -> bytes:
        piece = self._tokenizer.backend_tokenizer.id_to_token(token) if token < self._size else None
        if piece is None:
            return b""
        text = self._decode([self._anchor, token])[self._anchor_length :]
        if "\ufffd" not in text:
            return text.encode()
        if byte := _BYTE_TOKEN.fullmatch(piece):
            return bytes.fromhex(byte[1])
        is_byte_level = self._byte_of.keys() >= set(piece)
        return bytes(map(self._byte_of.__getitem__, piece)) if is_byte_level else text.encode()

    def _decode(self, tokens: list[int]) -> str:
        text: str = self._tokenizer.backend_tokenizer.decode(tokens, skip_special_tokens=False)
        restore = getattr(self._tokenizer, "_postprocess_text", None)  # mlx-lm's NewlineTokenizer
        return restore(text) if restore else text


class _Vocabulary:
    """What llguidance needs of a tokenizer. Any tokenization will do, since nothing is forced."""

    bos_token_id = None

    def __init__(self, tokens: list[bytes], eos_token_ids: list[int]) -> None:
        self.tokens = tokens
        self.eos_token_id = min(eos_token_ids, default=0)
        self._by_byte = {data[0]: token for token, data in enumerate(tokens) if len(data) == 1}

    def __call__(self, text: bytes) -> list[int]:
        return [self._by_byte[byte] for byte in text if byte in self._by_byte]
