"""A view of a checkpoint folder that the libraries can read safely."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from thunderloom.domain.problem import ThunderloomError
from thunderloom.engine.loading.weight_stubs import add_weight_stubs


@contextmanager
def checkpoint_view(folder: Path, *, with_tokenizer: bool = True) -> Iterator[Path]:
    """A temporary view of a checkpoint folder, in the form that mlx-lm can read.

    The view has no code, no byte-order marks, and no characters that a glob would misread. Weights
    are symlinks, and a weight file that this Mac does not store is replaced by a stub.
    Without `with_tokenizer` only the configs are decoded, since a tokenizer's files are large.
    """
    text_files = (".json", ".jinja") if with_tokenizer else ("config.json",)
    with tempfile.TemporaryDirectory(prefix="thunderloom-") as view:
        for file in folder.iterdir():
            if file.name.startswith(".") or file.suffix == ".py" or not file.is_file():
                continue
            if file.name.endswith(text_files):
                Path(view, file.name).write_bytes(_read_text(file).encode())
            else:
                Path(view, file.name).symlink_to(file)
        add_weight_stubs(folder, Path(view))
        yield Path(view)


def _read_text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        cause = f"{file} is not UTF-8 text: {error.reason} at position {error.start}."
        raise ThunderloomError.of("model", cause, "Save it as UTF-8.") from error
