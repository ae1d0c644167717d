"""A picture in a message, and the limits on pictures."""

import binascii
from base64 import b64decode, b64encode
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainSerializer, model_validator

from thunderloom.domain.base import Frozen
from thunderloom.domain.units import MB

MAX_PICTURE_BYTES = 64 * MB
MAX_PIXELS = 210_000_000  # a little over the largest phone cameras'
MAX_PICTURES = 100  # in one request
KEPT_PIXELS = 2048 * 1536  # a larger picture is scaled down to this area


def _decoded(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = value.partition(",")[2] if value[:5].lower() == "data:" else value
    text = "".join(text.split()).rstrip("=")
    try:
        return b64decode(text + "=" * (-len(text) % 4), validate=True)
    except (binascii.Error, ValueError):
        raise ValueError("give its bytes, or those in base64: no path or URL is opened") from None


# Bytes that are base64 in JSON. A `data:` URL is also read.
Base64Bytes = Annotated[
    bytes,
    BeforeValidator(_decoded),
    PlainSerializer(lambda data: b64encode(data).decode(), return_type=str, when_used="json"),
]


class Picture(Frozen):
    """The bytes of a picture file. Those bytes alone are also accepted in its place."""

    data: Annotated[Base64Bytes, Field(repr=False)]
    offset: Annotated[int, Field(ge=0)] = 0  # the characters of its message that come before it

    @model_validator(mode="before")
    @classmethod
    def _from_data(cls, value: Any) -> Any:
        return {"data": value} if isinstance(value, bytes | str) else value
