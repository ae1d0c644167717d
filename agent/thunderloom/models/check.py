"""`models check`: whether a model loads, and what it can do, without reading its weights.

The verdict is `describe_checkpoint`'s, as it is for `plan`, a download and a deployment.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from thunderloom.domain.drafters import head_references, runs_only_as_drafter, why_unsuited
from thunderloom.domain.model import ModelSource, ModelSpec
from thunderloom.domain.model_check import ModelCheck
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.models.adapter_base import base_reference, explaining_base, on_base
from thunderloom.models.local.tokenizer_settings import read_tokenizer_settings
from thunderloom.models.spec.chat_features import chat_features
from thunderloom.models.spec.checkpoint import WEIGHT_FILES, Checkpoint, read_checkpoint, read_json
from thunderloom.models.spec.config import read_config
from thunderloom.models.spec.describe import describe_checkpoint
from thunderloom.models.spec.embedding import describe_embedding
from thunderloom.models.spec.model_files import INDEX
from thunderloom.models.spec.quantisation import require_known_format
from thunderloom.models.spec.sentence_transformers import is_embedding_model
from thunderloom.models.spec.tokenizer_files import TokenizerSettings, vocabulary_files

# The tensors decide, since a converter often drops these parts and keeps their settings.
_VISION_TOWER = re.compile(r"(?:^|\.)(?:vision|visual|vit)[._]")
_MTP_HEAD = re.compile(r"(?:^|[._])(?:mtp|nextn|eh_proj)[._]")


class TokenizerFiles(NamedTuple):
    names: Collection[str]  # of all the files in one folder or repository
    settings: TokenizerSettings


def check_checkpoint(
    source: ModelSource, checkpoint: Checkpoint, tokenizers: Sequence[TokenizerFiles]
) -> ModelCheck:
    """Blocks. `tokenizers` has the model's files, or an adapter's and then its base's."""
    problems: list[Problem] = []
    has_drafter = any(map(_MTP_HEAD.search, checkpoint.tensors))  # unless the spec knows better
    if is_embedding_model(checkpoint.config):
        with _collecting(problems):
            describe_embedding(source, checkpoint)
        return ModelCheck(
            model=source.ref, loads=not problems, problems=tuple(problems), embedding=True
        )
    with _collecting(problems):
        spec = describe_checkpoint(source, checkpoint, on_disk=False)
        if spec.drafter:
            problem = runs_only_as_drafter(source.name)
            return ModelCheck(model=source.ref, loads=False, problems=(problem,), drafter=True)
        has_drafter = bool(spec.own_drafter or _has_head_beside(spec))
    settings = [each.settings for each in tokenizers]
    with _collecting(problems):
        names = {name for each in tokenizers for name in each.names}
        stated = next(filter(None, (each.tokenizer_config for each in settings)), {})
        vocabulary_files(source.name, names, stated)
    chat = next((each for each in settings if each.templates), settings[-1])
    result = _result(source, problems, checkpoint.tensors, chat)
    return result.model_copy(update={"drafter": has_drafter})


def check_folder(folder: Path) -> ModelCheck | None:
    """Blocks. None for an adapter whose base is not a folder here: only an agent can find that."""
    source = ModelSource(ref=str(folder))
    try:
        checkpoint, tokenizers = read_checkpoint(folder), [_tokenizer_files(folder)]
        if checkpoint.needs_base and (adapter := checkpoint.adapter):
            base = base_reference(source, adapter)
            if not ModelSource(ref=base).is_folder:
                return None
            with explaining_base(source, adapter, base):
                checkpoint = on_base(checkpoint, read_checkpoint(Path(base)))
                tokenizers.append(_tokenizer_files(Path(base)))
    except ThunderloomError as error:
        return _check_incomplete(source, error)
    return check_checkpoint(source, checkpoint, tokenizers)


def refused(model: str, error: ThunderloomError) -> ModelCheck:
    """The result for a model that cannot be read. Raises if the model itself is not at fault."""
    if error.code != "model":
        raise error
    return ModelCheck(model=model, loads=False, problems=error.problems)


def _check_incomplete(source: ModelSource, error: ThunderloomError) -> ModelCheck:
    """Report what the small files show, so that nobody fetches weights that could never load."""
    folder, problems = Path(source.ref), list(error.problems)
    with suppress(ThunderloomError, OSError):
        settings = read_tokenizer_settings(folder)
        if settings.config and not any(folder.glob(WEIGHT_FILES)):
            with _collecting(problems):
                require_known_format(source.name, read_config(settings.config, source.name).dims)
            problems.reverse()
        indexed = read_json(folder / INDEX).get("weight_map") if (folder / INDEX).exists() else None
        return _result(source, problems, indexed if isinstance(indexed, dict) else (), settings)
    return ModelCheck(model=source.ref, loads=False, problems=tuple(problems))


def _result(
    source: ModelSource, problems: list[Problem], tensors: Collection[str], chat: TokenizerSettings
) -> ModelCheck:
    features = chat_features(chat)
    return ModelCheck(
        model=source.ref,
        loads=not problems,
        problems=tuple(problems),
        tools=features.tools,
        reasoning=features.reasoning,
        drafter=any(map(_MTP_HEAD.search, tensors)),
        vision=any(map(_VISION_TOWER.search, tensors)),
    )


def _has_head_beside(spec: ModelSpec) -> bool:
    for ref in head_references(spec) if spec.source.is_folder else ():
        with suppress(ThunderloomError):
            head = describe_checkpoint(ModelSource(ref=ref), read_checkpoint(Path(ref)), True)
            if head.drafter and not why_unsuited(head, spec):
                return True
    return False


def _tokenizer_files(folder: Path) -> TokenizerFiles:
    try:
        return TokenizerFiles({p.name for p in folder.iterdir()}, read_tokenizer_settings(folder))
    except OSError as error:
        cause = f"{error.filename or folder} cannot be read: {error.strerror}."
        raise ThunderloomError.of("model", cause, "Check that you may read it.") from error


@contextmanager
def _collecting(problems: list[Problem]) -> Iterator[None]:
    try:
        yield
    except ThunderloomError as error:
        problems += error.problems
