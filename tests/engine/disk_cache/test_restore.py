"""A prefix outlasts its engine, and damage to it costs time and never changes a reply."""

import random
import stat

import pytest

from tests.engine.single_node import Engine
from tests.support.architectures import tiny_config
from tests.support.architectures.pool import VOCABULARY
from tests.support.architectures.weights import save_model
from tests.support.sweeps import sampled
from thunderloom.domain.request import Request
from thunderloom.domain.sampling import Sampling
from thunderloom.engine.inputs.tokenizer_info import TokenizerInfo
from thunderloom.protocol.prefix_folder import PrefixFolder

NAMES = ["qwen3", "qwen3_5", "gemma3_text", "gemma4_text", "deepseek_v32", "deepseek_v4", "mamba2"]
PROMPT = random.Random(0).choices(range(VOCABULARY), k=790)
SAMPLING = Sampling(temperature=1, seed=0, max_tokens=6)


@pytest.fixture(scope="module")
def tokenizer_info(tokenizer_info_of):
    real = tokenizer_info_of("qwen3")
    small = TokenizerInfo(real.tokenizer, real.defaults, VOCABULARY)
    small.eos_token_ids = frozenset()
    return small


@pytest.fixture
def disk(tmp_path):
    return PrefixFolder(tmp_path / "prefix-cache")


@pytest.fixture
def ask(request, tmp_path, tokenizer_info, disk):
    """Asks a new engine. Gives the reply, and how many of the prompt's tokens were cached."""
    name = getattr(request, "param", "qwen3")
    changes = {"num_hidden_layers": 2} if name == "qwen3" else {}
    folder = save_model(tmp_path / "model", tiny_config(name, **changes))

    def ask(*prompts, tuning=None, **fields):
        engine = Engine(folder, tokenizer_info, 2048, disk=disk, **tuning or {})
        for prompt in prompts or [PROMPT]:
            (reply,) = engine.run(Request(prompt=prompt, sampling=SAMPLING, **fields))
        return reply, engine.prefills[0].cached_tokens

    return ask


def files_of(disk):
    return sorted(disk.path.glob("*/*/*/*/*"), key=lambda file: -file.parent.stat().st_mtime_ns)


@pytest.mark.parametrize("ask", sampled(NAMES, usual=["qwen3_5"]), indirect=True)
def test_a_new_engine_resumes_from_disk_and_writes_nothing_twice(ask, disk):
    reply, cached = ask()
    written = {file: file.stat().st_mtime_ns for file in files_of(disk)}
    assert (cached, ask()) == (0, (reply, 768))
    assert {file: file.stat().st_mtime_ns for file in files_of(disk)} == written


def test_a_prefix_in_memory_is_extended_from_disk(ask):
    reply, _ = ask()
    assert ask([*PROMPT[:300], 0, 0], PROMPT) == (reply, 768)
    assert ask([*PROMPT[:600], 0, 0])[1] == 512


def test_other_scopes_chats_and_precisions_share_nothing(ask):
    short = PROMPT[:520]
    ask(short)
    others = [{"from_api": True}, {"cache_salt": "s"}, {"chat_id": "c"}, {"tuning": {"kv_bits": 8}}]
    assert [ask(short, **each)[1] for each in others] == [0] * len(others)
    assert ask(short, tuning={"kv_bits": 8})[1] == 512


def flip(file, place):
    data = bytearray(file.read_bytes())
    data[place] ^= 1
    file.write_bytes(data)


DAMAGE = {
    "a bit of the values": lambda files: flip(files[1], -5),
    "a bit of the header": lambda files: flip(files[1], 8),
    "cut short": lambda files: files[1].write_bytes(files[1].read_bytes()[:-1]),
    "empty": lambda files: files[1].write_bytes(b""),
    "another segment's": lambda files: files[1].write_bytes(files[2].read_bytes()),
    "gone": lambda files: files[1].unlink(),
}


def test_a_damaged_file_is_skipped_and_written_again(ask, disk):
    reply, _ = ask()
    for name, damage in DAMAGE.items():
        damage(files_of(disk))
        assert ask() == (reply, 256), name
    assert ask() == (reply, 768)


def test_the_files_are_private_hold_no_token_ids_and_are_marked_for_backups_to_skip(ask, disk):
    ask()
    assert all(
        not stat.S_IMODE(p.stat().st_mode) & 0o077 for p in [disk.path, *disk.path.rglob("*")]
    )
    assert (disk.path / "CACHEDIR.TAG").read_text().startswith("Signature: 8a477f59")
    everything = b"".join(file.read_bytes() for file in files_of(disk))
    for width in (1, 2, 4, 8):
        assert b"".join(token.to_bytes(width, "little") for token in PROMPT[1:9]) not in everything
    assert str(PROMPT[1:5])[1:-1].encode() not in everything


def test_it_stays_within_its_limit_and_loses_the_ends_of_old_prompts_first(ask, disk):
    ask()
    segment_bytes = disk.used_bytes() // 3
    disk.set_limit(int(5.2 * segment_bytes))
    ask(PROMPT[100:700])
    assert disk.used_bytes() <= disk.limit_bytes()
    assert (ask(PROMPT[100:700])[1], ask()[1]) == (512, 512)
    disk.set_limit(0)
    assert (ask()[1], disk.used_bytes()) == (0, 0)
