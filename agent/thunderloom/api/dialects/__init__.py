"""One dialect for each API: an `ApiRequest` that becomes a `Request`, and a `ReplyEncoder`."""
