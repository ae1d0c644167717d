"""Chat templates in each family's manner, and what a model that follows one would say."""

import json
import re
import tempfile
from functools import cache
from pathlib import Path

from transformers.utils.chat_template_utils import render_jinja_template

from tests.support.real_files import real_files
from tests.support.tokenizer_files import byte_tokenizer, write_tokenizer
from thunderloom.engine.inputs.tokenizer_info import TokenizerInfo
from thunderloom.engine.loading.tokenizer import open_tokenizer
from thunderloom.engine.sampling.sampler import model_defaults

END_MARKERS = (
    *("<end>", "<|im_end|>", "<|observation|>", "[e~[", "<｜end▁of▁sentence｜>"),
    *("<|eot_id|>", "<|call|>", "<|tool_response>"),
)
_MARKER = re.compile(
    r"\]<\]minimax\[>\[|<[|｜][^<>\s']*>|<[\w_]+\|>|</?(?:think|tool_call)>|\[/?[A-Z_]+\]"
)
_BARE = "{{ v if v is string else v | tojson }}"
_EACH = "{% for k, v in f.arguments.items() %}"
_GEMMA = (
    '{% macro g(v) %}{% if v is string %}<|"|>{{ v }}<|"|>{% elif v is mapping %}{{ "{" }}'
    '{% for k, x in v | dictsort %}{{ k }}:{{ g(x) }}{{ "," if not loop.last }}{% endfor %}}'
    "{% elif v is iterable %}[{% for x in v %}"
    '{{ g(x) }}{{ "," if not loop.last }}{% endfor %}]{% else %}{{ v | tojson }}{% endif %}'
    "{% endmacro %}"
)
_ELEMENTS = (
    "{% macro e(k, v) %}]<]minimax[>[<{{ k }}>{% if v is mapping %}{% for n, x in v.items() %}"
    "{{ e(n, x) }}{% endfor %}{% elif v is iterable and v is not string %}{% for x in v %}"
    "{{ e('item', x) }}{% endfor %}{% elif v is not none %}" + _BARE + "{% endif %}"
    "]<]minimax[>[</{{ k }}>{% endmacro %}"
)


def _template(call, before="", after="", macros=""):
    return (
        macros + "{{ tools | tojson if tools }}{% for m in messages %}<|im_start|>{{ m.role }}:"
        "{{ m.tool_call_id }}{{ m.content }}{% if m.tool_calls %}" + before +
        "{% for c in m.tool_calls %}{% set f = c.function %}" + call + "{% endfor %}" + after +
        "{% endif %}<|im_end|>{% endfor %}<|im_start|>assistant:"
    )  # fmt: skip


OWN = {
    "hermes": _template("<tool_call>\n{{ f | tojson }}\n</tool_call>"),
    "qwen3_coder": _template(
        f"<tool_call>\n<function={{{{ f.name }}}}>\n{_EACH}<parameter={{{{ k }}}}>\n{_BARE}\n"
        "</parameter>\n{% endfor %}</function>\n</tool_call>"
    ),
    "glm": _template(
        f"<tool_call>{{{{ f.name }}}}{_EACH}<arg_key>{{{{ k }}}}</arg_key>"
        f"<arg_value>{_BARE}</arg_value>{{% endfor %}}</tool_call>"
    ),
    "deepseek_v4": _template(
        f'<｜DSML｜invoke name="{{{{ f.name }}}}">{_EACH}<｜DSML｜parameter name="{{{{ k }}}}" '
        f'string="{{{{ (v is string) | tojson }}}}">{_BARE}</｜DSML｜parameter>{{% endfor %}}'
        "</｜DSML｜invoke>",
        "<｜DSML｜tool_calls>",
        "</｜DSML｜tool_calls>",
    ),
    "kimi_k2": _template(
        "<|tool_call_begin|>{{ c.id }}<|tool_call_argument_begin|>{{ f.arguments | tojson }}"
        "<|tool_call_end|>",
        "<|tool_calls_section_begin|>",
        "<|tool_calls_section_end|>",
    ),
    "mistral": _template(
        "{{ raise_exception('a bad id') if c.id | length != 9 }}"
        "[TOOL_CALLS]{{ f.name }}[CALL_ID]{{ c.id }}[ARGS]{{ f.arguments | tojson }}"
    ),
    "llama3": _template(
        "{# ipython #}{{ raise_exception('one call only') if not loop.first }}"
        '{"name": "{{ f.name }}", "parameters": {{ f.arguments | tojson }}}'
    ),
    "harmony": _template(
        "{% if loop.first %}<|channel|>commentary to=functions.{{ f.name }} <|constrain|>json"
        "<|message|>{{ f.arguments | tojson }}<|call|>{% endif %}{# <|end|> <|start|> <|return|> #}"
    ),
    "gemma4": _template(
        "<|tool_call>call:{{ f.name }}{{ g(f.arguments) }}<tool_call|>", macros=_GEMMA
    ),
    "minimax_m3": _template(
        ']<]minimax[>[<invoke name="{{ f.name }}">' + _EACH + "{{ e(k, v) }}{% endfor %}"
        "]<]minimax[>[</invoke>",
        "]<]minimax[>[<tool_call>",
        "]<]minimax[>[</tool_call>",
        _ELEMENTS,
    ),
}
PUBLISHED = {path.stem: path.read_text() for path in real_files("templates/*.jinja")}
TEMPLATES = OWN | PUBLISHED
WITH_TOOLS = [name for name in TEMPLATES if name != "trl-gemma3"]


def tokenizer_files(template):
    """A token for each byte, and one for each of the template's markers."""
    markers = sorted({*_MARKER.findall(template), *END_MARKERS} - {"<end>"})
    ends = [256, *(257 + markers.index(marker) for marker in END_MARKERS[1:])]
    settings = {"bos_token": "<end>", "eos_token": "<end>", "chat_template": template}
    return {
        "tokenizer.json": byte_tokenizer(*markers),
        "tokenizer_config.json": settings,
        "generation_config.json": {"eos_token_id": ends},
    }


@cache
def info_for(template):
    """`template` is a name, or a template's text."""
    with tempfile.TemporaryDirectory() as folder:
        files = tokenizer_files(TEMPLATES.get(template, template))
        tokenizer = open_tokenizer(write_tokenizer(Path(folder), files), "tiny")
    return TokenizerInfo(tokenizer, model_defaults({}), len(tokenizer))


def said_by(name, tools, calls):
    """The turn in which the template itself makes these calls, and how many of them it shows."""
    template, traits = TEMPLATES[name], info_for(name).template
    calls = calls[:1] if traits.takes_one_call_a_turn else calls
    is_kimi = "<|tool_call_begin|>" in template
    made = [
        {
            "id": f"functions.{tool}:{n}" if is_kimi else f"abcdefgh{n}",
            "type": "function",
            "function": {"name": tool, "arguments": arguments},
        }
        for n, (tool, arguments) in enumerate(calls)
    ]
    if traits.wants_arguments_as_text:
        for call in made:
            call["function"]["arguments"] = json.dumps(call["function"]["arguments"])
    question = [{"role": "user", "content": "Go."}]
    turn = [{"role": "assistant", "content": "", "tool_calls": made}]
    turn += [{"role": "tool", "content": "Done.", "tool_call_id": call["id"]} for call in made]

    def render(messages):
        (text,), _ = render_jinja_template(
            [messages],
            tools=[tool.declaration for tool in tools],
            chat_template=template,
            add_generation_prompt=True,
            bos_token="<end>",
            eos_token="<end>",
            enable_thinking=True,
        )
        return text

    header = re.sub(r"<think>\s*$", "", render(question))
    said = render(question + turn).removeprefix(header)
    said = re.split("|".join(map(re.escape, END_MARKERS)), said)[0]
    return re.sub(r"^\s*(<think>)?\s*</think>", "", said), calls
