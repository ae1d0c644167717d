"""A manifest comes from the Hub or a peer, and its names become paths."""

import pytest
from pydantic import ValidationError

from thunderloom.domain.manifest import Manifest
from thunderloom.models.local.store import LocalStore
from thunderloom.protocol.home import Home


def manifest(ref="example/tiny", revision="main", name="config.json"):
    source, file = {"ref": ref, "revision": revision}, {"name": name, "size_bytes": 2}
    return Manifest.model_validate({"source": source, "config": "{}", "files": [file]})


@pytest.mark.parametrize(
    "name", ["../a.json", "/tmp/a.json", "in/a.json", "..\\a.json", ".a.json", "a\0.json", "a.py"]
)
def test_a_file_must_be_one_that_a_model_has_in_its_own_folder(name):
    with pytest.raises(ValidationError, match="not the name of a file"):
        manifest(name=name)


@pytest.mark.parametrize("revision", ["..", "a/b", "/tmp", "", None])
def test_a_revision_must_be_a_plain_word(revision):
    with pytest.raises(ValidationError, match="not a plain word"):
        manifest(revision=revision)


@pytest.mark.parametrize("ref", ["..", "../..", "/", "/tmp/..", "a/" + "é" * 300])
def test_any_id_is_stored_inside_the_store(tmp_path, ref):
    store = LocalStore(Home(tmp_path))
    assert store.add(manifest(ref)).folder.resolve().parents[1] == store.folder
