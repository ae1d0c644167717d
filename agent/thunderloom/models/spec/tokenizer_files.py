"""Which of a model's files hold its vocabulary, its chat templates and its end tokens. Pure."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from thunderloom.domain.problem import ThunderloomError

TOKENIZER_JSON = "tokenizer.json"
KIMI_VOCABULARY = "tiktoken.model"
TEMPLATE_FILE = "chat_template.jinja"
# In their order of precedence, after `TEMPLATE_FILE`. The last two belong to a vision processor.
_TEMPLATE_HOLDERS = ("tokenizer_config.json", "chat_template.json", "processor_config.json")
SETTINGS_FILES = (*_TEMPLATE_HOLDERS, "special_tokens_map.json", "generation_config.json")

_KIMI_CLASS = "TikTokenTokenizer"
_READABLE = (
    (TOKENIZER_JSON,),
    ("tekken.json",),
    ("tokenizer.model",),
    ("vocab.json", "merges.txt"),
)
_OTHER_VOCABULARY = re.compile(r"(?!\.|vocab\.json)(?:.*vocab.*|.*\.(?:model|tiktoken))")
_TEXT_SECTIONS = ("text_config", "llm_config", "language_config")
_USE_TOKENIZER_JSON = "Use a conversion of the model that has a tokenizer.json."


@dataclass(frozen=True)
class TokenizerSettings:
    """What a model's small files say about its tokenizer."""

    config: Mapping[str, Any]  # config.json
    files: Mapping[str, Mapping[str, Any]]  # those of `SETTINGS_FILES` that it has
    template_file: str | None = None

    def file(self, name: str) -> Mapping[str, Any]:
        return self.files.get(name, {})

    @property
    def tokenizer_config(self) -> Mapping[str, Any]:
        return self.file("tokenizer_config.json")

    @property
    def templates(self) -> dict[str, str]:
        """The chat templates by name, from the first file that has any."""
        held = (self.file(name).get("chat_template") for name in _TEMPLATE_HOLDERS)
        return next(filter(None, map(_by_name, (self.template_file, *held))), {})

    @property
    def tool_template(self) -> str | None:
        """The template that transformers chooses for a request with tools."""
        return self.templates.get("tool_use") or self.templates.get("default")

    @property
    def encoder_family(self) -> str | None:
        """The family whose encoder, if a library has one, stands in for a template."""
        named = self.tokenizer_config.get("chat_template_type")
        family = named or (None if self.templates else self.config.get("model_type"))
        return family if isinstance(family, str) else None

    def token_ids(self, key: str) -> list[int]:
        """Every id that config.json or generation_config.json gives for `eos_token_id`, say."""
        sections = self.file("generation_config.json"), self.config
        nested = (self.config.get(name) for name in _TEXT_SECTIONS)
        given = _values((*sections, *nested), key)
        return [token for token in given if type(token) is int and token >= 0]

    def token_texts(self, key: str) -> list[str]:
        """Every text that the tokenizer's own files give for `eos_token`, say."""
        given = _values((self.tokenizer_config, self.file("special_tokens_map.json")), key)
        texts = (token.get("content") if isinstance(token, dict) else token for token in given)
        return [text for text in texts if isinstance(text, str)]


def vocabulary_files(
    model_name: str, names: Collection[str], tokenizer_config: Mapping[str, Any] | None = None
) -> tuple[str, ...]:
    """The files to read the vocabulary from. Raises if there are none that can be read.

    A manifest has only names, so `tokenizer_config` is None where it has not been fetched.
    """
    is_kimi = (
        tokenizer_config is None or tokenizer_config.get("tokenizer_class") == _KIMI_CLASS
    ) and KIMI_VOCABULARY in names
    if is_kimi:  # a tokenizer.json beside it is a converter's guess at the split pattern
        return (KIMI_VOCABULARY,)
    for files in _READABLE:
        if all(name in names for name in files):
            return files
    if other := min(filter(_OTHER_VOCABULARY.fullmatch, names), default=None):
        cause = (
            f"{model_name}'s vocabulary, {other}, can be read only by the model's own code, "
            "which Thunderloom never runs."
        )
        raise ThunderloomError.of("model", cause, _USE_TOKENIZER_JSON)
    cause = f"{model_name} lacks its tokenizer's vocabulary, tokenizer.json."
    fix = "Copy the tokenizer's files from the original model, or use a conversion that has them."
    raise ThunderloomError.of("model", cause, fix)


def require_readable_tokenizer(
    model_name: str, names: Collection[str], tokenizer_config: Mapping[str, Any] | None = None
) -> tuple[str, ...]:
    """As `vocabulary_files`, but weights with no tokenizer at all pass: they can be planned for."""
    known = {"tokenizer_config.json", *(name for files in _READABLE for name in files)}
    if any(name in known or _OTHER_VOCABULARY.fullmatch(name) for name in names):
        return vocabulary_files(model_name, names, tokenizer_config)
    return ()


def _by_name(templates: object) -> dict[str, str]:
    """One template, a mapping, or a list of `{name, template}`."""
    if isinstance(templates, list):
        entries = (entry for entry in templates if isinstance(entry, dict))
        templates = {str(entry.get("name")): entry.get("template") for entry in entries}
    named = templates if isinstance(templates, dict) else {"default": templates}
    return {name: text for name, text in named.items() if isinstance(text, str) and text.strip()}


def _values(sections: tuple[object, ...], key: str) -> Iterator[object]:
    for section in sections:
        if isinstance(section, Mapping):
            value = section.get(key)
            yield from value if isinstance(value, list) else [value]
