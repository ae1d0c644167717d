"""Access control for the API: the key, and the Origin and Host headers."""

import hmac
import re
from collections.abc import Mapping

from thunderloom.api.errors import ApiError
from thunderloom.domain.api import ApiSettings

_LOOPBACK = r"(?:localhost|127\.0\.0\.1|\[::1\])(?::\d{1,5})?"


def _is_allowed(origin: str, settings: ApiSettings) -> bool:
    names = {origin.lower(), f"{origin.partition('://')[0]}://*"}
    is_listed = not names.isdisjoint(map(str.lower, settings.allowed_origins))
    return is_listed or bool(re.fullmatch(f"https?://{_LOOPBACK}", origin))


def cors_headers(headers: Mapping[str, str], settings: ApiSettings) -> dict[str, str]:
    if not _is_allowed(headers.get("Origin", ""), settings):
        return {}
    return {
        "Access-Control-Allow-Origin": headers["Origin"],
        "Access-Control-Allow-Headers": headers.get("Access-Control-Request-Headers", ""),
        "Vary": "Origin",
    }


def check_source(headers: Mapping[str, str], settings: ApiSettings) -> None:
    """Refuse other sites' web pages, which can post to loopback or use DNS rebinding."""
    if "Origin" in headers and not _is_allowed(headers["Origin"], settings):
        message = "This page may not use the API. Add it to the allowed origins on the API screen."
        raise ApiError(403, message, "Origin")
    # On the network the Host header can be any name, so the key is the protection there.
    if not settings.on_network and not re.fullmatch(_LOOPBACK, headers.get("Host", "").lower()):
        raise ApiError(403, "Use 127.0.0.1 or localhost, or serve on the network.", "Host")


def check_key(headers: Mapping[str, str], settings: ApiSettings) -> None:
    if settings.key is None:
        return
    scheme, _, token = headers.get("Authorization", "").partition(" ")
    offered = (token.strip() if scheme.lower() == "bearer" else "", headers.get("x-api-key", ""))
    key = settings.key.encode()
    if not any(hmac.compare_digest(item.encode(errors="replace"), key) for item in offered):
        raise ApiError(401, "The API key is wrong. Send it as a Bearer token or as x-api-key.")
