"""The routes by which agents copy model files from each other."""

from typing import Annotated

from pydantic import Field

from thunderloom.domain.base import Frozen
from thunderloom.domain.inventory import ModelLocation, NodeInventory, Transfer, TransferPurpose
from thunderloom.domain.manifest import Checksum, FileName, Manifest
from thunderloom.domain.model import ModelSource
from thunderloom.protocol.route import ByteStream, Call, Empty, Stream


class FileListing(Frozen):
    """The files of one revision that a Mac holds."""

    source: ModelSource
    place: ModelLocation
    held: frozenset[str]
    total_files: Annotated[int, Field(ge=1)]
    stored_s: float  # when that Mac stored it


class FileRef(Frozen):
    source: ModelSource
    name: FileName


class ReadFile(FileRef):
    offset: Annotated[int, Field(ge=0, lt=1 << 50)] = 0
    size_bytes: Annotated[int, Field(ge=0, lt=1 << 50)] = 0  # the Hub sends a huge file in ranges


class TransferRequest(Frozen):
    source: ModelSource
    names: frozenset[FileName] | None = None  # None: every file
    purpose: TransferPurpose
    internet: bool = True


# A source with no revision matches every revision that the Mac holds.
LIST_FILES = Call[ModelSource, tuple[FileListing, ...]](
    "offers", ModelSource, tuple[FileListing, ...]
)
MANIFEST = Call[ModelSource, Manifest | None]("manifest", ModelSource, Manifest | None)
READ_FILE = ByteStream[ReadFile]("read-file", ReadFile, bytes)
CHECKSUM = Call[FileRef, Checksum]("checksum", FileRef, Checksum)
RECHECK = Call[FileRef, None]("recheck", FileRef, None)  # after a checksum mismatch

# A proxy to the Hub, for a Mac with no internet access or no token. The proxy stores nothing.
HUB_MANIFEST = Call[ModelSource, Manifest]("hub-manifest", ModelSource, Manifest)
READ_HUB_FILE = ByteStream[ReadFile]("read-hub-file", ReadFile, bytes)

# Whether the caller may download this file. If so, no other Mac may until the stream closes.
CLAIM = Stream[FileRef, bool]("claim", FileRef, bool)

START_TRANSFER = Call[TransferRequest, Transfer | None](
    "start-transfer", TransferRequest, Transfer | None
)
NODE_INVENTORY = Stream[Empty, NodeInventory]("shelf", Empty, NodeInventory)
