"""Reading a request's JSON body, with limits on its size, depth and upload time."""

import asyncio
import re

from aiohttp import web
from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json

from thunderloom.api.errors import ApiError, Json
from thunderloom.domain.request import MAX_JSON_DEPTH, JsonObject
from thunderloom.protocol.route import MAX_MESSAGE_BYTES

MAX_BODY_BYTES = MAX_MESSAGE_BYTES // 2  # the `Request` must fit in a message between agents

_UPLOAD_TIMEOUT_S = 60.0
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
