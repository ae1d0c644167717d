"""Tokenizers load as they are published, with none of the repository's code."""

import json
import random
import shutil

import mlx.core as mx
import pytest
import tiktoken
from mlx_lm.utils import load_tokenizer
from tokenizers import Tokenizer
from transformers import AutoTokenizer
from transformers.convert_slow_tokenizer import bytes_to_unicode

from tests.engine.decode_loop import decode
from tests.support.tokenizer_files import (
    METASPACE,
    SENTENCEPIECE_DECODER,
    TURNS,
    byte_tokenizer,
    kimi_files,
    write_tokenizer,
)
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.request import Request
from thunderloom.engine.inputs.token_bytes import TokenBytes
from thunderloom.engine.inputs.tokenizer_info import TokenizerInfo
from thunderloom.engine.loading.kimi_vocabulary import SPLIT_PATTERN
from thunderloom.engine.loading.tokenizer import open_tokenizer
from thunderloom.engine.patches.tokenizer_json import with_matching_spaces
from thunderloom.engine.sampling.sampler import model_defaults

BYTES = [bytes([byte]) for byte in range(256)]
TEXT = "Good day to you.\nCafé?"
AWKWARD = [
    *("HTTPServer", "camelCase", "I'LL", "don't", "'S", "ǅ", "e\u0301", "naïve", "Привет"),
    *(
        "汉字abc",
        "abc漢字",
        "々〇",
        "かなカナ",
        "한글",
        "1234567",
        "٣٤٥٦",
        "½",
        "👩‍👩‍👧",
        "...",
        "/",
    ),
    *(" ", "   ", "\t", "\n", "\r\n", " \n ", "\u00a0", "\u3000", "\u0085", "\x00", "\x1c", " the"),
    *("[EOS]", "<|im_end|>", "<|im_", "<think>"),
]


@pytest.fixture
def opened(tmp_path):
    return lambda files: open_tokenizer(write_tokenizer(tmp_path / "model", files), "tiny")


def streamed(tokenizer, tokens):
    table = TokenBytes(tokenizer)
    return b"".join([table.at_start(tokens[0]), *map(table.__getitem__, tokens[1:])]).decode()


def prompt_of(tokenizer, **options):
    messages = [{"role": "user", "content": "Hi"}]
    return tokenizer.apply_chat_template(messages, tokenize=False, **options)


def test_kimis_vocabulary_gives_the_tokens_that_tiktoken_gives(opened):
    draw = random.Random(0)
    texts = ["".join(draw.choices(AWKWARD, k=12)) for _ in range(300)]
    # Tokens that span the pattern's boundaries, so that any other split gives other tokens.
    data = [text.encode() for text in texts[:40]]
    pieces = (d[at : at + size] for size in (2, 3, 4, 6) for d in data for at in range(len(d)))
    ranks = list(dict.fromkeys([*BYTES, *pieces]))
    tokenizer = opened(kimi_files(ranks, "<|im_end|>", None, "<think>"))

    base = len(ranks)
    reserved = f"<|reserved_token_{base + 3}|>"
    markers = ["[BOS]", "[EOS]", "<|im_end|>", reserved, "<think>"]
    reference = tiktoken.Encoding(
        "kimi",
        pat_str=SPLIT_PATTERN,
        mergeable_ranks={token: rank for rank, token in enumerate(ranks)},
        special_tokens={text: token for token, text in enumerate(markers, base)},
    )
    for text in (*texts, reserved):
        tokens = tokenizer.encode(text)
        assert tokens == reference.encode(text, allowed_special="all"), text
        assert tokenizer.decode(tokens) == text
    assert (len(tokenizer), tokenizer.eos_token_ids) == (base + 256, {base + 1})
    assert streamed(tokenizer, tokenizer.encode(TEXT)) == TEXT


def test_a_json_schema_constrains_kimis_vocabulary(opened):
    tokenizer = opened(kimi_files([*BYTES, b'{"', b"ue"]))
    info = TokenizerInfo(tokenizer, model_defaults({}), vocab_size=320)
    request = Request(prompt="a", json_schema={"const": {"好": True}}, sampling={"temperature": 0})
    _, [(events, _)] = decode(request, info, lambda *_: mx.arange(320.0)[None])
    tokens = [event.id for event in events[:-1]]
    assert json.loads(tokenizer.decode(tokens)) == {"好": True}


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "kimi_k2", "rope_scaling": {"type": "yarn", "factor": 32}},
        {"model_type": "llama", "hidden_size": "wide"},
        {"model_type": "unheard_of", "auto_map": {"AutoConfig": "own.Config"}},
    ],
)
def test_a_config_that_transformers_cannot_read_does_not_stop_the_tokenizer(opened, config):
    assert opened({"config.json": config}).encode("ab") == [97, 98]


def test_transformers_still_reads_the_config_to_load_a_tokenizer(tmp_path):
    write_tokenizer(tmp_path, {"config.json": {"model_type": "llama", "hidden_size": "wide"}})
    with pytest.raises(Exception, match="hidden_size"):
        AutoTokenizer.from_pretrained(tmp_path)


@pytest.mark.parametrize("named", ["LlamaTokenizerFast", "GemmaTokenizer", "OwnTokenizer"])
def test_tokenizer_json_wins_over_the_class_that_is_named(opened, named):
    auto_map = {"AutoTokenizer": [f"own.{named}", None]}
    config = {"tokenizer_class": named, "auto_map": auto_map}
    tokenizer = opened({"tokenizer_config.json": config})
    assert tokenizer.encode(TEXT) == list(TEXT.encode())
    assert tokenizer.decode(list(TEXT.encode())) == TEXT


def test_transformers_still_replaces_the_steps_of_tokenizer_json(tmp_path):
    write_tokenizer(tmp_path, {"tokenizer_config.json": {"tokenizer_class": "GemmaTokenizer"}})
    backend = AutoTokenizer.from_pretrained(tmp_path).backend_tokenizer
    assert "ByteLevel" not in backend.to_str()


@pytest.mark.parametrize(
    "steps",
    [
        {"decoder": SENTENCEPIECE_DECODER},
        {"decoder": None},
        {"decoder": SENTENCEPIECE_DECODER, "pre_tokenizer": METASPACE},
    ],
)
def test_a_byte_level_vocabulary_keeps_its_spaces_whatever_steps_it_names(opened, steps):
    tokenizer = opened({"tokenizer.json": byte_tokenizer() | steps})
    tokens = tokenizer.encode(TEXT)
    assert tokens == list(TEXT.encode())
    assert streamed(tokenizer, tokens) == tokenizer.decode(tokens) == TEXT


def test_mlx_lm_still_trusts_the_wrong_decoder(tmp_path):
    published = byte_tokenizer() | {"decoder": SENTENCEPIECE_DECODER}
    tokenizer = load_tokenizer(write_tokenizer(tmp_path, {"tokenizer.json": published}))
    assert "Ġ" in streamed(tokenizer, list(TEXT.encode()))


def test_a_lost_split_pattern_is_restored_if_it_is_known_and_else_refused():
    published = byte_tokenizer() | {"pre_tokenizer": METASPACE, "added_tokens": []}
    tokens = ["<unk>", *bytes_to_unicode().values(), "aB", "Ġa"]
    published["model"]["merges"] = [["a", "B"], ["Ġ", "a"]]

    def with_size(size):
        spare = (f"<{at}>" for at in range(size - len(tokens)))
        published["model"]["vocab"] = {text: at for at, text in enumerate([*tokens, *spare])}
        return Tokenizer.from_str(json.dumps(with_matching_spaces(published, "tiny")))

    # Mistral's splits before a capital.
    assert with_size(131_072).encode(" aB").tokens == [
        "Ġa",
        "B",
    ]
    with pytest.raises(ThunderloomError, match=r"drop every space\. Replace it"):
        with_size(1000)


@pytest.mark.parametrize("decoder", [SENTENCEPIECE_DECODER, byte_tokenizer()["decoder"]])
def test_a_sentencepiece_vocabulary_with_one_byte_level_character_stays_so(opened, decoder):
    vocabulary = {text: at for at, text in enumerate(["▁", "a", "▁a", "Ġ", "<0x0A>"])}
    model = {"type": "BPE", "vocab": vocabulary, "merges": [["▁", "a"]], "byte_fallback": True}
    published = {"added_tokens": [], "pre_tokenizer": METASPACE, "decoder": decoder, "model": model}
    tokenizer = opened({"tokenizer.json": published})
    assert streamed(tokenizer, tokenizer.encode("a a\nĠ")) == "a a\nĠ"


def test_vocab_and_merges_alone_give_the_tokens_of_tokenizer_json(smollm_folder, tmp_path):
    for name in ("vocab.json", "merges.txt"):
        shutil.copy(smollm_folder / name, tmp_path)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "gpt2"}))
    expected = Tokenizer.from_file(str(smollm_folder / "tokenizer.json")).encode(TEXT).ids
    assert open_tokenizer(tmp_path, "tiny").encode(TEXT) == expected


def test_every_file_adds_its_end_tokens(opened):
    files = {
        "config.json": {
            "model_type": "llama",
            "eos_token_id": 0,
            "text_config": {"eos_token_id": [1, 2]},
        },
        "generation_config.json": {"eos_token_id": [3, None]},
        "tokenizer.json": byte_tokenizer("<turn>", "<other>"),
        "tokenizer_config.json": {"eos_token": "<end>", "added_tokens_decoder": {}},
        "special_tokens_map.json": {"eos_token": {"content": "<turn>"}},
    }
    assert opened(files).eos_token_ids == {0, 1, 2, 3, 256, 257}


def test_a_start_token_that_only_the_config_names_reaches_the_template(opened):
    files = {
        "config.json": {"model_type": "llama", "bos_token_id": 257},
        "tokenizer.json": byte_tokenizer("<s>"),
        "tokenizer_config.json": {"chat_template": "{{ bos_token }}go"},
    }
    assert prompt_of(opened(files)) == "<s>go"


@pytest.mark.parametrize("first", range(4))
def test_the_first_file_with_a_template_gives_it(opened, first):
    holders = ["tokenizer_config.json", "chat_template.json", "processor_config.json"]
    files = [("chat_template.jinja", "chat_template.jinja")]
    files += [(name, {"chat_template": name}) for name in holders]
    tokenizer = opened({"tokenizer_config.json": {"chat_template": None}} | dict(files[first:]))
    assert prompt_of(tokenizer) == files[first][0]


def test_a_list_of_templates_has_one_for_tools_whose_calls_are_parsed(opened):
    for_tools = "<tool_call>{{ tool_call.name if false }}"
    named = [{"name": "default", "template": TURNS}, {"name": "tool_use", "template": for_tools}]
    tokenizer = opened({"tokenizer_config.json": {"chat_template": named}})
    assert prompt_of(tokenizer) == "user:Hi<end>assistant:"
    assert prompt_of(tokenizer, tools=[{"name": "f"}]) == tokenizer.tool_call_start == "<tool_call>"


@pytest.mark.parametrize(
    ("files", "cause", "is_damaged"),
    [
        ({"tokenizer.json": '{"model": {'}, "tiny/tokenizer.json is not valid JSON", True),
        ({"tokenizer.json": {}}, "does not describe a tokenizer", True),
        (kimi_files(BYTES) | {"tiktoken.model": "AA== 0\nAQ"}, "tiktoken.model is cut off", True),
        (kimi_files([*BYTES, b"ab"]) | {"tiktoken.model": "AA== 0\n"}, "1 tokens of 257", True),
        ({"tokenizer.json": None, "qwen.tiktoken": ""}, "qwen.tiktoken, can be read only", False),
        ({"tokenizer.json": None, "tiktoken.model": ""}, "the model's own code", False),
        ({"tokenizer.json": None}, "lacks its tokenizer's vocabulary", False),
        ({"tokenizer_config.json": {"tool_parser_type": "newer"}}, "tool_parsers.newer", False),
    ],
)
def test_only_a_damaged_file_is_to_be_downloaded_again(opened, files, cause, is_damaged):
    with pytest.raises(ThunderloomError, match=cause) as refusal:
        opened(files)
    assert ("again" in refusal.value.problems[0].fix) == is_damaged
