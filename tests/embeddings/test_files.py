"""What an embedding model's files say, and which of them are refused."""

import json

import pytest

from tests.embeddings.checkpoints import write_tiny
from thunderloom.domain.model import ModelSource
from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.check import check_folder
from thunderloom.models.spec.checkpoint import read_checkpoint
from thunderloom.models.spec.describe import describe_checkpoint
from thunderloom.models.spec.embedding import describe_embedding

SOURCE = ModelSource(ref="maker/model")


def test_it_is_checked_as_an_embedding_model_and_cannot_be_deployed(tmp_path):
    check = check_folder(write_tiny(tmp_path, "qwen3"))
    assert (check.loads, check.embedding) == (True, True)
    with pytest.raises(ThunderloomError, match="is an embedding model"):
        describe_checkpoint(SOURCE, read_checkpoint(tmp_path), on_disk=True)


def test_without_a_stated_limit_it_takes_as_many_tokens_as_it_has_positions(tmp_path):
    write_tiny(tmp_path, "xlm-roberta", sentence_bert_config={})
    assert describe_embedding(SOURCE, read_checkpoint(tmp_path)).max_tokens == 318


@pytest.mark.parametrize(
    ("file", "change", "words"),
    [
        ("modules", lambda old: [*old, {"type": "a.Dense"}], "has a Dense module"),
        ("modules", lambda old: [3], "cannot be read"),
        ("1_Pooling/config", lambda old: {"pooling_mode": ["cls", "mean"]}, "by cls and mean"),
        ("1_Pooling/config", lambda old: old | {"include_prompt": False}, "leaves its prompt"),
        ("1_Pooling/config", None, "lacks 1_Pooling/config.json"),
        ("config", lambda old: old | {"position_embedding_type": "alibi"}, "position_embedding"),
    ],
)
def test_files_that_would_give_other_vectors_are_refused(tmp_path, file, change, words):
    path = write_tiny(tmp_path, "bert") / f"{file}.json"
    if change:
        path.write_text(json.dumps(change(json.loads(path.read_text()))))
    else:
        path.unlink()
    check = check_folder(tmp_path)
    assert not check.loads
    assert words in check.problems[0].cause
