"""Lists a model's files on the Hub, through `HfApi`. Blocks."""

from typing import NamedTuple

from huggingface_hub import constants

from thunderloom.domain.model import ModelSource
from thunderloom.models.hub import errors
from thunderloom.models.hub.files import CONNECT_S, READ_S, endpoint
from thunderloom.models.spec.sentence_transformers import POOLING

_MAX_PAGE_BYTES = 16 << 20


class ListedFile(NamedTuple):
    size_bytes: int
    checksum: str

    @property
    def is_masked(self) -> bool:
        """Anyone may list a gated model, but without access its hashes are asterisks."""
        return "*" in self.checksum


def list_files(source: ModelSource, token: str | None) -> dict[str, ListedFile]:
    """The files in the revision's top folder, by name, and an embedding model's pooling file."""
    from huggingface_hub import RepoFile  # slow to import
    from huggingface_hub.errors import HFValidationError

    from thunderloom.models.hub.bounded_api import HubConnectionError, HubStatusError, bounded_api

    ref, revision = source.ref, source.revision
    if constants.HF_HUB_OFFLINE:
        raise errors.offline_error(ref)
    limits = {"connect_s": CONNECT_S, "read_s": READ_S}
    try:
        with bounded_api(endpoint(), token, max_page_bytes=_MAX_PAGE_BYTES, **limits) as api:
            listed = list(api.list_repo_tree(ref, revision=revision))
    except HFValidationError:  # no repository can have this id
        raise errors.http_error(ref, errors.Refusal(404), bool(token)) from None
    except HubStatusError as error:
        raise errors.http_error(ref, error.refusal, bool(token)) from None
    except HubConnectionError as error:
        raise errors.connection_error(ref, error.__cause__ or error) from None
    has_pooling = any(POOLING.startswith(f"{item.path}/") for item in listed)
    pooling = {POOLING: ListedFile(0, "")} if has_pooling else {}  # it is read, and never stored
    return pooling | {
        item.path: ListedFile(
            item.size, f"sha256:{item.lfs.sha256}" if item.lfs else f"git:{item.blob_id}"
        )
        for item in listed
        if isinstance(item, RepoFile)
    }
