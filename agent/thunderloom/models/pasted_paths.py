"""Finds a path that a person typed or pasted: plain, with `~`, quoted, dragged or as a file URL."""

import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

_QUOTES_AND_SPACES = "\"'“”‘’`<> \t\r\n\u00a0\u200b\ufeff"
_FILE_URL = re.compile(r"file://(?:localhost)?(/.*)")


def strip_quotes(text: str) -> str:
    """Remove the quotes and invisible spaces that come along when text is copied."""
    return text.strip().strip(_QUOTES_AND_SPACES)


def existing_path(text: str) -> Path | None:
    """Blocks. A file that has exactly this name wins over the other forms."""
    bare = strip_quotes(text)
    url = _FILE_URL.fullmatch(bare)
    dragged = re.sub(r"\\(.)", r"\1", text.strip())  # Terminal adds backslashes, for the shell
    for form in filter(None, (text, unquote(url[1]) if url else bare, dragged)):
        with suppress(OSError, ValueError, RuntimeError):  # too long or invalid for a path
            if (path := Path(form).expanduser()).exists():
                return path.absolute()
    return None
