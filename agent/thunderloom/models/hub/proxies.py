"""The proxy for a request to the Hub or its CDN.

An app that is opened from the Finder has no proxy variables. urllib reads those if there are any,
and otherwise macOS's System Settings, with their exceptions. Neither HTTP library is left to do
this: aiohttp would also send passwords from `.netrc`, and httpx reads the settings only once.
"""

import urllib.request
from urllib.parse import urlsplit

from thunderloom.domain.problem import ThunderloomError

_FIX = "Set an HTTP or HTTPS proxy in System Settings, or in HTTPS_PROXY."


def proxy_for(url: str) -> str | None:
    """The proxy's URL, or None to connect directly. Blocks, as an exception may need a lookup."""
    target, proxies = urlsplit(url), urllib.request.getproxies()
    proxy = proxies.get(target.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(target.netloc):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    try:  # no message quotes the address, since it may hold a password
        parts = urlsplit(proxy)
        if not parts.hostname or parts.port == 0:
            raise ValueError("no host")
    except ValueError:
        cause = "This Mac's proxy setting is not a host and a port."
        raise ThunderloomError.of("unreachable", cause, _FIX) from None
    if parts.scheme not in ("http", "https"):
        cause = f"This Mac's proxy is of the type {parts.scheme}, which Thunderloom cannot use."
        raise ThunderloomError.of("unreachable", cause, _FIX)
    return proxy
