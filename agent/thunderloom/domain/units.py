"""Sizes, rates and durations as people read and type them.

Memory is in binary units, as macOS reports it, so a 64 GB Mac has 64 GB here too.
"""

import re

from thunderloom.domain.problem import ThunderloomError

MB = 1 << 20
GB = 1 << 30

_SCALES = {"K": 1 << 10, "M": MB, "G": GB, "T": 1 << 40}
_SIZE = re.compile(r"(\d{1,9}(?:\.\d{1,9})?)\s*([KMGT])(?:I?B)?", re.IGNORECASE | re.ASCII)


def parse_bytes(text: str) -> int:
    match = _SIZE.fullmatch(text.strip())
    size = int(float(match[1]) * _SCALES[match[2].upper()]) if match else 0
    if not size:
        raise ThunderloomError.of(
            "input", f"{text!r} is not a size.", "Give a number and a unit, such as 8GB or 500MB."
        )
    return size


def format_bytes(size: float) -> str:
    for prefix, scale in reversed(_SCALES.items()):
        if size >= scale:
            return f"{_short(size / scale)} {prefix}B"
    return f"{size:.0f} B"


def format_rate(bytes_per_s: float) -> str:
    """Format a rate in bits per second, as links are specified."""
    bits = bytes_per_s * 8
    for prefix, scale in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if bits >= scale:
            return f"{_short(bits / scale)} {prefix}bit/s"
    return f"{bits:.0f} bit/s"


def format_duration(seconds: float) -> str:
    """Format a rough time, such as what is left of a wait."""
    minutes = round(seconds / 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min" if seconds >= 60 else f"{max(1, round(seconds))} s"


def _short(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.1f}".removesuffix(".0")
