import json
import shutil

import pytest

from tests.support.split_checkpoints import describe_model
from thunderloom.domain.problem import ThunderloomError

WEIGHTS = "model.safetensors"
LFS = "version https://git-lfs.github.com/spec/v1\noid sha256:4f2a\nsize 26059803\n"
OWN_CODE = {"auto_map": {"AutoModelForCausalLM": "modeling.Model"}}


@pytest.fixture
def folder(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / "model")


def cut_off(folder):
    (folder / WEIGHTS).write_bytes((folder / WEIGHTS).read_bytes()[:-100])


def list_in_index(folder, file):
    index = {"weight_map": {"a": WEIGHTS, "b": file}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


def link_to_nothing(folder):
    (folder / WEIGHTS).unlink()
    (folder / WEIGHTS).symlink_to("../../blobs/4f2a")


def keep_only_gguf(folder):
    (folder / WEIGHTS).rename(folder / "Tiny-Q4_K_M.gguf")
    (folder / "config.json").unlink()


def configure(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (cut_off, "is cut off"),
        (lambda f: (f / WEIGHTS).write_bytes(b""), "is cut off"),
        (lambda f: list_in_index(f, "model-2.safetensors"), "lacks the weight file model-2.safe"),
        (lambda f: (f / WEIGHTS).rename(f / "model-002-of-002.safetensors"), "model-001-of-002"),
        (lambda f: list_in_index(f, "../other/model.safetensors"), "outside the model's folder"),
        (lambda f: list_in_index(f, str(f.parent / WEIGHTS)), "outside the model's folder"),
        (link_to_nothing, "a link to ../../blobs/4f2a, which is missing"),
        (lambda f: (f / WEIGHTS).unlink(), "no weight files.*Add the model"),
        (lambda f: (f / WEIGHTS).rename(f / "consolidated.safetensors"), "Mistral's own code"),
        (keep_only_gguf, "GGUF.*MLX version"),
        (lambda f: (f / "tokenizer.json").unlink(), "lacks its tokenizer's vocabulary"),
        (lambda f: configure(f, model_type="wombat"), "'wombat' model.*cannot run. Choose"),
        (lambda f: configure(f, model_type="wombat", **OWN_CODE), "its own code"),
        (lambda f: (f / WEIGHTS).write_text("<html>Not found</html>"), "not a whole safetensors"),
        (lambda f: (f / WEIGHTS).rename(f / "model.gguf"), "GGUF"),
        (lambda f: (f / WEIGHTS).rename(f / "pytorch_model.bin"), "PyTorch"),
        (lambda f: (f / "config.json").unlink(), "no config.json"),
        (lambda f: (f / "config.json").write_text("[" * 100_000), "not valid JSON"),
        (lambda f: (f / "config.json").write_bytes(b'{"a": "\x8e"}'), "not UTF-8.*Save it"),
        (lambda f: configure(f, num_hidden_layers=7), "no weights for layer 6"),
        (lambda f: configure(f, hidden_size="64"), "hidden_size is in quotes"),
        (lambda f: configure(f, hidden_size=None), "hidden_size is None"),
        (lambda f: configure(f, model_file="model.py"), "its own code"),
    ],
)
def test_a_broken_checkpoint_is_refused_with_its_cause(folder, damage, message):
    damage(folder)
    with pytest.raises(ThunderloomError, match=message):
        describe_model(str(folder))


@pytest.mark.parametrize(
    "name",
    [WEIGHTS, "config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"],
)
def test_a_git_lfs_pointer_is_named(folder, name):
    (folder / name).write_text(LFS)
    with pytest.raises(ThunderloomError, match=f"{name} is a Git LFS pointer.*git lfs pull"):
        describe_model(str(folder))


def test_what_mlx_lm_never_reads_does_not_matter(folder):
    clean = describe_model(str(folder))
    for name in ("tokenizer.model", "pytorch_model.bin", "model.gguf", f"._{WEIGHTS}"):
        (folder / name).write_text(LFS)
    configure(folder, **OWN_CODE)
    assert describe_model(str(folder)).layers == clean.layers


def test_a_whole_number_may_have_a_point(folder):
    configure(folder, max_position_embeddings=4096.0)
    assert describe_model(str(folder)).max_context == 4096
