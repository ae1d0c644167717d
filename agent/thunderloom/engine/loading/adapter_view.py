"""A view of a model whose adapter is in a folder of its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from thunderloom.engine.loading.view import checkpoint_view
from thunderloom.models.spec.checkpoint import read_json
from thunderloom.models.spec.model_files import CONFIG, INDEX
from thunderloom.models.spec.tokenizer_files import TEMPLATE_FILE
from thunderloom.protocol.worker import ModelFolders

_DESCRIBE_THE_BASE = (CONFIG, INDEX)  # some trainers leave copies beside an adapter


@contextmanager
def model_view(folders: ModelFolders, *, with_tokenizer: bool = True) -> Iterator[Path]:
    """A `checkpoint_view` of the base, as if the adapter's files had been copied into it.

    A tokenizer and a chat template that were saved with the adapter are those it was trained with.
    """
    with checkpoint_view(Path(folders.model), with_tokenizer=with_tokenizer) as view:
        if folders.adapter:
            with checkpoint_view(Path(folders.adapter), with_tokenizer=with_tokenizer) as own:
                _overlay(own, view)
        yield view


def _overlay(own: Path, view: Path) -> None:
    settings = own / "tokenizer_config.json"
    if settings.exists() and read_json(settings).get("chat_template"):
        (view / TEMPLATE_FILE).unlink(missing_ok=True)  # it would take precedence
    for file in own.iterdir():
        if file.name not in _DESCRIBE_THE_BASE:
            file.replace(view / file.name)
