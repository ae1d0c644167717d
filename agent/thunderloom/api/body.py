"""Reading a request's JSON body, with limits on its size, depth and upload time."""

import asyncio
import re

from aiohttp import web
from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json

from thunderloom.api.errors import ApiError, Json
from thunderloom.domain.request import MAX_JSON_DEPTH, JsonObject

MAX_BODY_BYTES = 96 << 20  # the largest picture fits, in base64
MAX_TEXT_BYTES = 8 << 20  # of a body, apart from the pictures and documents in it

_UPLOAD_TIMEOUT_S = 60.0
# The base64 of a picture or document, which begins a string or follows a data URL's header.
_ATTACHED = re.compile(rb'(?:"|base64,)[A-Za-z0-9+/=\\]{4096,}+')
_SURROGATE = re.compile("unexpected end of hex escape|lone leading surrogate in hex escape")
_SHALLOW_OBJECT: TypeAdapter[Json] = TypeAdapter(JsonObject)


async def read_body(http: web.Request) -> Json:
    try:
        async with asyncio.timeout(_UPLOAD_TIMEOUT_S):
            data = await http.read()
    except web.HTTPRequestEntityTooLarge:
        raise ApiError(413, f"The body is larger than {MAX_BODY_BYTES:,} bytes.") from None
    except TimeoutError:
        raise ApiError(
            408, f"The body took more than {_UPLOAD_TIMEOUT_S:.0f} s to arrive."
        ) from None
    except web.RequestPayloadError:
        raise ApiError(400, "The body's encoding is damaged.") from None
    if len(data) > MAX_TEXT_BYTES and await asyncio.to_thread(_has_too_much_text, data):
        cause = f"Apart from its attachments, the body is larger than {MAX_TEXT_BYTES:,} bytes."
        raise ApiError(413, cause)
    try:
        return _SHALLOW_OBJECT.validate_python(
            from_json(data.decode("utf-8-sig"), allow_inf_nan=False)
        )
    except UnicodeDecodeError as error:
        raise ApiError(400, f"The body is not UTF-8, at byte {error.start}.") from None
    except ValidationError:
        message = f"The body must be a JSON object, nested at most {MAX_JSON_DEPTH} levels deep."
        raise ApiError(400, message) from None
    except ValueError as error:
        reason = _SURROGATE.sub(
            "a string has half of a surrogate pair, such as \\\\ud800,", str(error)
        )
        raise ApiError(400, f"The body is not valid JSON: {reason}.") from None


def _has_too_much_text(data: bytes) -> bool:
    """Parsing many small values takes many times their size in memory."""
    text_bytes = at = 0
    while text_bytes <= MAX_TEXT_BYTES:
        found = _ATTACHED.search(data, at)
        text_bytes += (found.start() if found else len(data)) - at
        if found is None:
            break
        at = found.end()
    return text_bytes > MAX_TEXT_BYTES
