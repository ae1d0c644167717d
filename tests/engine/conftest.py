import json
import shutil
from functools import cache

import pytest

from thunderloom.engine.inputs.tokenizer_info import TokenizerInfo
from thunderloom.engine.loading.tokenizer import open_tokenizer
from thunderloom.engine.sampling.sampler import model_defaults

_TURNS = (
    "{% for m in messages %}[{{ m.role }}{{ m.name }}]{{ m.content }}"
    "{% for tool_call in m.tool_calls %}CALL{% endfor %}{% endfor %}[assistant]"
)
_TAGS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
_HARMONY = "channel", "message", "end", "call", "return", "start", "constrain"
# The format is detected by how the template writes a call.
FORMATS = {
    "qwen3": (
        _TAGS,
        "<tool_call>{{ tool_call.name if false }}{{ tool_call.function | tojson }}",
        "",
    ),
    "glm": (_TAGS, "<tool_call><arg_key>", "<think>"),
    "gpt-oss": ([f"<|{name}|>" for name in _HARMONY], "{# <|channel|><|message|> #}", ""),
    "strict": ([], "", "{{ raise_exception('No system role') if messages[0].role == 'system' }}"),
}


@pytest.fixture(scope="session")
def tokenizer_info_of(tmp_path_factory, tiny_model):
    """SmolLM2's tokenizer, with another family's markers and a template in its manner."""

    @cache
    def make(family):
        markers, call, ending = FORMATS[family]
        folder = tmp_path_factory.mktemp(family)
        shutil.copy(tiny_model / "config.json", folder)
        tokenizer = json.loads((tiny_model / "tokenizer.json").read_text())
        flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
        tokenizer["added_tokens"] += [
            {"id": 49152 + index, "content": marker} | flags for index, marker in enumerate(markers)
        ]
        (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
        config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|im_end|>"}
        config["chat_template"] = _TURNS.replace("CALL", call) + ending
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
        return TokenizerInfo(open_tokenizer(folder, family), model_defaults({}), vocab_size=49_200)

    return make
