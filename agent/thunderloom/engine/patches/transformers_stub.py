"""A stub for transformers, in processes that need no tokenizer.

mlx-lm always imports transformers, and that import is most of a worker's start-up time.
"""

import sys
from types import ModuleType

_MODULES = ("transformers", "transformers.tokenization_utils_base")
_CLASSES = (
    "AutoTokenizer",
    "PreTrainedTokenizer",
    "PreTrainedTokenizerBase",
    "PreTrainedTokenizerFast",
)


class _StubTokenizer:
    """Enough for mlx-lm to derive a tokenizer class and register it, and no more."""

    @staticmethod
    def register(*_: object, **__: object) -> None:
        pass


def stub_transformers() -> None:
    """This must run before mlx-lm is imported."""
    for name in _MODULES:
        sys.modules[name] = module = ModuleType(name)
        vars(module).update(dict.fromkeys(_CLASSES, _StubTokenizer))
