"""The many ways in which people name a model."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from thunderloom.domain.model import ModelSource
from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.references import resolve_reference

ID = "HuggingFaceTB/SmolLM2-135M-Instruct"


def model_at(folder):
    folder.mkdir(parents=True)
    (folder / "config.json").write_text("{}")
    return folder


@pytest.mark.parametrize(
    "typed",
    [
        "SmolLM2-135M",
        f" {ID}\n",
        f"“{ID}”\u200b",
        ID.replace("/", " / "),
        f"{ID}/tree/main",
        f"https://huggingface.co/{ID}/tree/main",
        f"https://huggingface.co/{ID}/resolve/main/model.safetensors?download=true",
        f"https://huggingface.co/{ID}.git",
        f"hf.co/{ID}?library=mlx",
    ],
)
def test_a_hub_model_may_be_named_in_many_ways(typed):
    assert resolve_reference(typed) == ID


@pytest.mark.parametrize(
    "type_it",
    [
        lambda folder: f" {folder}/\n",
        lambda folder: f'"{folder}"',
        lambda folder: str(folder).replace(" ", "\\ ").replace("'", "\\'") + " ",
        lambda folder: folder.as_uri(),
        lambda folder: f"~/{folder.name}",
        lambda folder: str(folder / "config.json"),
    ],
    ids=["spaces", "quotes", "dragged", "URL", "home", "its config"],
)
def test_a_folder_may_be_typed_pasted_or_dragged(type_it, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    folder = model_at(tmp_path / "Zoé's 100% model")
    assert folder.samefile(resolve_reference(type_it(folder)))


@pytest.fixture
def cached(tmp_path, monkeypatch):
    """A model's folder in the Hugging Face cache, with two revisions."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    folder = tmp_path / "models--org--name"
    (folder / "refs").mkdir(parents=True)
    for ref, commit in {"old": "a" * 40, "main": "b" * 40}.items():
        model_at(folder / "snapshots" / commit)
        (folder / "refs" / ref).write_text(commit)
    return folder


def test_a_cache_folder_stands_for_its_main_snapshot(cached):
    main = str(cached / "snapshots" / ("b" * 40))
    assert resolve_reference(str(cached)) == resolve_reference(str(cached / "snapshots")) == main
    assert ModelSource(ref=main).name == "name"
    (cached / "refs" / "main").unlink()
    with pytest.raises(ThunderloomError, match=r"2 revisions.*such as"):
        resolve_reference(str(cached))


def test_another_revision_is_never_taken_for_main(cached):
    old = str(cached / "snapshots" / ("a" * 40))
    assert resolve_reference("https://huggingface.co/org/name/tree/old") == old
    assert resolve_reference(f"hf.co/org/name/blob/{'a' * 40}/config.json") == old
    with pytest.raises(ThunderloomError, match="hf download org/name --revision refs/pr/1"):
        resolve_reference("org/name/tree/refs%2Fpr%2F1")


@pytest.mark.parametrize(("name", "message"), [("a.gguf", "GGUF"), ("a.zip", "is a file")])
def test_a_lone_file_is_no_model(tmp_path, name, message):
    (tmp_path / name).touch()
    with pytest.raises(ThunderloomError, match=message):
        resolve_reference(str(tmp_path / name))


@settings(max_examples=40)
@given(st.sampled_from(["", "~", "file:///", "a/b/tree/"]), st.text(), st.sampled_from([1, 3000]))
def test_other_text_gets_a_clear_error(start, text, repeats):
    with pytest.raises(ThunderloomError):
        resolve_reference(f"{start}no such {text * repeats}")


def test_a_parent_folder_gives_its_only_model_or_lists_several(tmp_path):
    def add(name):
        (model_at(tmp_path / "owner" / name) / "model.safetensors").touch()

    add("one")
    assert resolve_reference(str(tmp_path)) == str(tmp_path / "owner/one")
    add("two")
    with pytest.raises(ThunderloomError, match="holds 2 models"):
        resolve_reference(str(tmp_path))
