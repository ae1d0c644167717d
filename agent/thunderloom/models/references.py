"""Resolves what a person typed for a model to a Hub id or an absolute folder."""

import re
from collections.abc import Sequence
from contextlib import suppress
from difflib import get_close_matches
from itertools import chain, islice
from pathlib import Path
from urllib.parse import unquote

from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.models.catalogue import catalogue
from thunderloom.models.pasted_paths import existing_path, strip_quotes
from thunderloom.models.spec.adapter_files import ADAPTER_CONFIG
from thunderloom.models.spec.model_files import refuse_other_formats

SEVERAL_MODELS = "folder"  # the field of the problem with a folder that holds several
_MAX_MODELS_INSIDE = 200
_HUB = re.compile(
    r"(?:(?i:(?:https?://)?(?:www\.)?(?:huggingface\.co|hf\.co)/|hf://))?"
    r"(?P<id>\w[\w.-]{0,95}/\w[\w.-]{0,95}?)(?:\.git)?"
    r"(?:/|/(?:tree|blob|resolve|raw|commits?)/(?P<revision>\w[\w.%-]{0,199})(?:/[^?#]*)?)?"
    r"(?:[?#].*)?",
    re.ASCII,
)


class SeveralModelsError(ThunderloomError):
    def __init__(self, folder: Path, folders: Sequence[Path]) -> None:
        names = ", ".join(str(path.relative_to(folder)) for path in folders[:3])
        cause, fix = f"{folder} holds {len(folders)} models.", f"Choose one, such as {names}."
        super().__init__(Problem(code="model", cause=cause, fix=fix, field=SEVERAL_MODELS))
        self.folders = folders


def resolve_reference(text: str) -> str:
    """Blocks. A folder that exists wins over a Hub id of the same spelling, as in mlx-lm."""
    if path := existing_path(text):
        return str(_model_folder(path).resolve())
    text = strip_quotes(text)
    for entry in catalogue():
        if text.casefold() == entry.name:
            return entry.ref
    if match := _HUB.fullmatch("/".join(part.strip() for part in text.split("/"))):
        revision = unquote(match["revision"] or "main")
        return match["id"] if revision == "main" else _cached_revision(match["id"], revision)
    raise _refusal(
        f"{text[:200]!r} is not a folder, a Hugging Face id or a catalogue name.",
        f"Use an existing folder, an id such as {catalogue()[0].ref}, or a name such as "
        f"{nearest_names(text, [entry.name for entry in catalogue()])}.",
    )


def nearest_names(text: str, names: Sequence[str]) -> str:
    """The closest few names, to suggest in an error message."""
    return ", ".join(get_close_matches(text[:200].casefold(), names, cutoff=0.5) or names[:1])


def models_inside(folder: Path) -> list[Path]:
    """The models in a folder that is not one itself, down to LM Studio's owner and name."""
    if (folder / "config.json").exists() or any(folder.glob("*.safetensors")):
        return []
    configs = chain(folder.glob("*/config.json"), folder.glob("*/*/config.json"))
    found = (config.parent for config in configs if any(config.parent.glob("*.safetensors")))
    return sorted(islice(found, _MAX_MODELS_INSIDE))


def _only_model(folder: Path, inside: Sequence[Path]) -> Path:
    if not inside[1:]:
        return inside[0]
    raise SeveralModelsError(folder, inside)


def _model_folder(path: Path) -> Path:
    try:
        if (path / "config.json").exists() or (path / ADAPTER_CONFIG).exists():
            return path
        if (snapshots := path if path.name == "snapshots" else path / "snapshots").is_dir():
            return _current_snapshot(snapshots)
        if path.is_dir():
            if inside := models_inside(path):
                return _only_model(path, inside)
            refuse_other_formats(path, [file.name for file in path.iterdir()])
            return path
        refuse_other_formats(path, [path.name])
        configs = map(path.with_name, ("config.json", ADAPTER_CONFIG))
        if path.suffix in (".json", ".safetensors") and any(map(Path.exists, configs)):
            return path.parent
    except OSError as error:
        cause = f"{path} cannot be read: {error.strerror}."
        raise _refusal(cause, "Check that you may read it.") from error
    fix = "Choose the folder that holds config.json and the weights."
    raise _refusal(f"{path} is a file, and a model is a folder.", fix)


def _current_snapshot(snapshots: Path) -> Path:
    """The snapshot of main in a model's Hugging Face cache folder, or else its only snapshot."""
    found = {path.name: path for path in sorted(snapshots.iterdir()) if path.is_dir()}
    with suppress(OSError, ValueError, KeyError):
        return found[(snapshots.parent / "refs" / "main").read_text().strip()]
    if not found:
        raise _refusal(f"{snapshots} is empty.", "Download the model again.")
    first, *others = found.values()
    if others:
        cause = f"{snapshots} holds {len(found)} revisions, and none is marked as main."
        raise _refusal(cause, f"Choose one of them, such as {first}.")
    return first


def _cached_revision(ref: str, revision: str) -> str:
    """The cached folder of a revision. A bare id would mean main, which may be another model."""
    from huggingface_hub import try_to_load_from_cache  # slow to import

    with suppress(OSError, ValueError):
        if isinstance(config := try_to_load_from_cache(ref, "config.json", revision=revision), str):
            return str(Path(config).parent.resolve())
    raise _refusal(
        f"Revision {revision!r} of {ref} is not on this Mac, and only main is downloaded for you.",
        f"Use {ref} for main, or first run `hf download {ref} --revision {revision}`.",
    )


def _refusal(cause: str, fix: str) -> ThunderloomError:
    return ThunderloomError.of("model", cause, fix)
