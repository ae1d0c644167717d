"""Reads the small files that configure a model's tokenizer from its folder."""

from pathlib import Path

from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.spec.checkpoint import read_json
from thunderloom.models.spec.tokenizer_files import (
    SETTINGS_FILES,
    TEMPLATE_FILE,
    TokenizerSettings,
)


def read_tokenizer_settings(folder: Path) -> TokenizerSettings:
    """Blocks. Any of the files may be absent."""
    names = ("config.json", *SETTINGS_FILES)
    files = {name: read_json(folder / name) for name in names if (folder / name).is_file()}
    return TokenizerSettings(files.pop("config.json", {}), files, _read_template(folder))


def _read_template(folder: Path) -> str | None:
    path = folder / TEMPLATE_FILE
    try:
        return path.read_text(encoding="utf-8-sig") if path.is_file() else None
    except UnicodeDecodeError as error:
        fix = "Save it as UTF-8, or download or copy the model again."
        raise ThunderloomError.of("model", f"{path} is not UTF-8 text.", fix) from error
