"""Small tokenizers, in the layouts in which models publish them."""

import json
from base64 import b64encode

from transformers.convert_slow_tokenizer import bytes_to_unicode

TURNS = "{% for m in messages %}{{ m.role }}:{{ m.content }}<end>{% endfor %}assistant:"
BYTE_LEVEL = {
    "type": "ByteLevel",
    "add_prefix_space": False,
    "trim_offsets": False,
    "use_regex": False,
}
SENTENCEPIECE_DECODER = {
    "type": "Sequence",
    "decoders": [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": 1, "stop": 0},
    ],
}
METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}


def byte_tokenizer(*markers):
    """A tokenizer.json with a token for each byte, then `<end>` at 256, then the markers."""
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
    added = enumerate(("<end>", *markers), 256)
    vocabulary = {character: byte for byte, character in bytes_to_unicode().items()}
    return {
        "version": "1.0",
        "added_tokens": [{"id": token, "content": text} | flags for token, text in added],
        "pre_tokenizer": BYTE_LEVEL,
        "decoder": BYTE_LEVEL,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }


def kimi_files(ranks, *markers):
    """`ranks` is a list of tokens, as bytes. A marker of None leaves its id unnamed."""
    lines = (f"{b64encode(token).decode()} {rank}\n" for rank, token in enumerate(ranks))
    named = enumerate(("[BOS]", "[EOS]", *markers), len(ranks))
    return {
        "tokenizer.json": None,
        "tiktoken.model": "".join(lines),
        "tokenization_kimi.py": "raise SystemExit('code from the repository ran')",
        "tokenizer_config.json": {
            "tokenizer_class": "TikTokenTokenizer",
            "auto_map": {"AutoTokenizer": ["tokenization_kimi.TikTokenTokenizer", None]},
            "bos_token": "[BOS]",
            "eos_token": "[EOS]",
            "added_tokens_decoder": {
                str(token): {"content": text, "special": False} for token, text in named if text
            },
        },
    }


def write_tokenizer(folder, files):
    """`files` replace the usual ones. Each is JSON, text, or None to leave the file out."""
    usual = {
        "config.json": {"model_type": "llama"},
        "tokenizer.json": byte_tokenizer(),
        "tokenizer_config.json": {"eos_token": "<end>", "chat_template": TURNS},
    }
    folder.mkdir(exist_ok=True)
    for name, content in (usual | files).items():
        if content is not None:
            (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder
