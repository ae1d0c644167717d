"""Checkpoints that are split into many files, and model stores that hold some of those files."""

import shutil

import mlx.core as mx

from tests.support.checkpoints import write_checkpoint
from thunderloom.engine.loading.model import open_model
from thunderloom.engine.loading.view import checkpoint_view
from thunderloom.models.local.copies import read_model_folder
from thunderloom.models.local.store import LocalStore
from thunderloom.models.references import resolve_reference
from thunderloom.protocol.home import Home
from thunderloom.store.resolve import ResolvedModel


def describe_model(text):
    """The spec of a model that is complete on this Mac, as an agent would read it."""
    copy = LocalStore(Home.default()).resolve(resolve_reference(text))
    return ResolvedModel(copy.manifest, is_stored=True).describe()


def write_in_parts(folder, config, tokenizer_from=None):
    return split_weights(write_checkpoint(folder, config, tokenizer_from))


def split_weights(folder):
    """Write one file for each layer, and one for each other module, such as the embedding."""
    whole, parts = folder / "model.safetensors", {}
    for name, weight in mx.load(str(whole)).items():
        words = name.split(".")
        part = next(filter(str.isdigit, words), None) or words[-2:][0]
        parts.setdefault(part, {})[name] = weight
    for part, weights in parts.items():
        mx.save_safetensors(str(folder / f"model-{part}.safetensors"), weights)
    whole.unlink()
    return folder


def parts_in(folder):
    return {file.stem.removeprefix("model-") for file in folder.glob("*.safetensors")}


def store_share(home, folder, names):
    """The entry that a Mac has once it has fetched these files of the model in `folder`."""
    manifest = read_model_folder(folder, str(folder), "folder").manifest
    entry = LocalStore(home).add(manifest)
    for file in filter(lambda file: file.name in names, manifest.files):
        shutil.copy(folder / file.name, entry.begin(file))
        entry.finish(file, "sha256:" + "0" * 64)
    return entry


def opened(folder):
    with checkpoint_view(folder) as view:
        return open_model(view, "tiny")
