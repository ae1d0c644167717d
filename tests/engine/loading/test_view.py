"""The view of a checkpoint folder that mlx-lm is given."""

import json
import shutil

import pytest

from thunderloom.domain.problem import ThunderloomError
from thunderloom.engine.loading.model import open_model
from thunderloom.engine.loading.tokenizer import generation_config, open_tokenizer
from thunderloom.engine.loading.view import checkpoint_view


def test_files_with_a_byte_order_mark_load_and_the_mark_reaches_no_prompt(tiny_model, tmp_path):
    for file in tiny_model.glob("*.safetensors"):
        shutil.copy(file, tmp_path)
    texts = {file.name: file.read_text(encoding="utf-8") for file in tiny_model.glob("*.json")}
    texts["generation_config.json"] = json.dumps({"top_k": 7})
    texts["chat_template.jinja"] = "Q: {{ messages[0].content }}"
    for name, text in texts.items():
        (tmp_path / name).write_text(text, encoding="utf-8-sig")

    with checkpoint_view(tmp_path) as view:
        assert open_model(view, "tiny").layers
        assert generation_config(view) == {"top_k": 7}
        tokenizer = open_tokenizer(view, "tiny")
    messages = [{"role": "user", "content": "Zürich"}]
    assert tokenizer.apply_chat_template(messages, tokenize=False) == "Q: Zürich"


@pytest.mark.parametrize(
    ("name", "encoding"), [("config.json", "utf-16"), ("chat_template.jinja", "latin-1")]
)
def test_a_file_that_is_not_utf8_is_refused_by_name(tmp_path, name, encoding):
    (tmp_path / name).write_text('{"city": "Zürich"}', encoding=encoding)
    with pytest.raises(ThunderloomError) as refusal, checkpoint_view(tmp_path):
        pass
    (problem,) = refusal.value.problems
    assert problem.cause.startswith(f"{tmp_path / name} is not UTF-8 text")
    assert problem.fix.startswith("Save it as UTF-8")
