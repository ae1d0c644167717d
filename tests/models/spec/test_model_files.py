"""Which of a folder's files make up its model."""

import pytest

from thunderloom.domain.manifest import MAX_FILES
from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.spec.model_files import CONFIG, INDEX, choose_files


def shards(count):
    return [f"model-{number:05}-of-{count:05}.safetensors" for number in range(1, count + 1)]


def chosen(names, indexed=(), **documents):
    documents[CONFIG] = {}
    if indexed:
        documents[INDEX] = {"weight_map": {f"tensor of {file}": file for file in indexed}}
    return choose_files("folder", [*names, *documents], documents)


@pytest.mark.parametrize("stray", [shards(3), ["model.safetensors"], ["consolidated.safetensors"]])
def test_files_that_the_index_does_not_name_are_neither_loaded_nor_copied(stray):
    assert chosen(shards(2) + stray, indexed=shards(2)).names == [CONFIG, *shards(2), INDEX]


def test_an_index_that_a_converter_copied_from_the_original_is_left_out():
    assert chosen(shards(2), indexed=shards(9)).names == [CONFIG, *shards(2)]


@pytest.mark.parametrize(
    ("names", "indexed", "words"),
    [
        (shards(2) + shards(3), (), "no index that says which"),
        ([*shards(2), "model.safetensors"], (), "no index that says which"),
        (shards(3)[:2], shards(3), "lacks the weight file model-00003-of-00003"),
        (shards(MAX_FILES), (), "the limit for a model is 4,096"),
    ],
)
def test_a_folder_that_is_ambiguous_incomplete_or_too_large_is_refused(names, indexed, words):
    with pytest.raises(ThunderloomError, match=words):
        chosen(names, indexed)


def test_modelopt_s_own_file_states_the_number_format():
    stated = {"hf_quant_config.json": {"quantization": {"quant_algo": "NVFP4"}}}
    assert chosen(shards(1), **stated).config["quantization_config"]["quant_algo"] == "NVFP4"
