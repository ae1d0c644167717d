"""The routes by which agents copy model files from each other."""

from typing import Annotated

from pydantic import Field

from thunderloom.domain.base import Frozen
from thunderloom.domain.library import Place, Purpose, Shelf, Transfer
from thunderloom.domain.manifest import Checksum, FileName, Manifest
from thunderloom.domain.model import ModelSource
from thunderloom.protocol.route import Bytes, Call, Empty, Stream


class Offer(Frozen):
    """The files of one revision that a Mac holds."""

    source: ModelSource
    place: Place
    held: frozenset[str]
    total_files: Annotated[int, Field(ge=1)]
    stored_s: float  # when that Mac stored it


class OfFile(Frozen):
    source: ModelSource
    name: FileName


class ReadFile(OfFile):
    offset: Annotated[int, Field(ge=0, lt=1 << 50)] = 0


class TransferOrder(Frozen):
    source: ModelSource
    names: frozenset[FileName] | None = None  # None: every file
    purpose: Purpose
    internet: bool = True


# A source with no revision matches every revision that the Mac holds.
OFFERS = Call[ModelSource, tuple[Offer, ...]]("offers", ModelSource, tuple[Offer, ...])
MANIFEST = Call[ModelSource, Manifest | None]("manifest", ModelSource, Manifest | None)
READ_FILE = Bytes[ReadFile]("read-file", ReadFile, bytes)
CHECKSUM = Call[OfFile, Checksum]("checksum", OfFile, Checksum)
RECHECK = Call[OfFile, None]("recheck", OfFile, None)  # after a checksum mismatch

# A proxy to the Hub, for a Mac with no internet access or no token. The proxy stores nothing.
HUB_MANIFEST = Call[ModelSource, Manifest]("hub-manifest", ModelSource, Manifest)
READ_HUB_FILE = Bytes[ReadFile]("read-hub-file", ReadFile, bytes)

# Whether the caller may download this file. If so, no other Mac may until the stream closes.
CLAIM = Stream[OfFile, bool]("claim", OfFile, bool)

START_TRANSFER = Call[TransferOrder, Transfer | None](
    "start-transfer", TransferOrder, Transfer | None
)
SHELF = Stream[Empty, Shelf]("shelf", Empty, Shelf)
