"""Decodes pictures within limits, upright and no larger than a model needs.

Pillow is imported on first use, since most processes never see a picture.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from hashlib import sha256
from io import BytesIO
from itertools import count
from math import sqrt
from pathlib import PurePath
from threading import Lock
from typing import TYPE_CHECKING

from thunderloom.domain.picture import KEPT_PIXELS, MAX_PICTURE_BYTES, MAX_PIXELS, Picture
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.request import Request
from thunderloom.domain.units import MB, format_bytes

if TYPE_CHECKING:
    from PIL.Image import Image

_KEPT_BYTES = 1 * MB  # a larger file is compressed again
_CACHE_BYTES = 64 * MB
_JPEG_QUALITY = 90
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "HEIF", "AVIF", "TIFF", "BMP")
_SUFFIXES = {".jpg", ".jpeg", ".heic", *(f".{name.lower()}" for name in _FORMATS), ".tif"}
_FORMAT_FIX = "Use a JPEG, PNG, HEIC, WebP, GIF, AVIF, TIFF or BMP file."

_compacted: dict[bytes, bytes] = {}  # by the original's digest, least recently used first
_compacting = Lock()  # one at a time, since a large picture takes hundreds of megabytes


def is_picture(name: str, data: bytes) -> bool:
    """By its name or its header. A damaged picture is still one."""
    with suppress(ThunderloomError), _opened(name, data):
        return True
    return PurePath(name).suffix.lower() in _SUFFIXES


def decode_picture(name: str, data: bytes) -> Image:
    """As RGB. An animation gives its first frame."""
    with _opened(name, data) as image:
        return _upright(image)


def compact_picture(name: str, data: bytes) -> bytes:
    """The same picture in few enough bytes to go with every request, or itself if it is that small.

    Clients send a chat's pictures with every turn, so recent results are kept.
    """
    digest = sha256(data).digest()
    with _compacting:
        if digest not in _compacted:
            _compacted[digest] = _compact(name, data)
        compact = _compacted[digest] = _compacted.pop(digest)
        while sum(map(len, _compacted.values())) > _CACHE_BYTES or len(_compacted) > 1024:
            del _compacted[next(iter(_compacted))]
    return compact


def compact_request(request: Request) -> Request:
    numbers = count(1)

    def compact(picture: Picture) -> Picture:
        data = compact_picture(f"Picture {next(numbers)}", picture.data)
        return picture.model_copy(update={"data": data})

    messages = (
        m.model_copy(update={"images": tuple(map(compact, m.images))}) for m in request.messages
    )
    return request.model_copy(update={"messages": tuple(messages)})


def _compact(name: str, data: bytes) -> bytes:
    with _opened(name, data) as image:
        is_photo, is_usual = (
            image.format not in ("PNG", "GIF", "BMP"),
            image.format in ("JPEG", "PNG"),
        )
        is_small = image.width * image.height <= KEPT_PIXELS and len(data) <= _KEPT_BYTES
        picture = _upright(image)
    if is_small and is_usual:
        return data
    if not is_photo and len(lossless := _encoded(picture, "PNG")) <= _KEPT_BYTES:
        return lossless
    tries = (_encoded(picture, "JPEG", quality=q) for q in range(_JPEG_QUALITY, 0, -10))
    return next(each for each in tries if len(each) <= _KEPT_BYTES)


def thumbnail(name: str, data: bytes, side_px: int) -> bytes:
    picture = decode_picture(name, data)
    picture.thumbnail((side_px, side_px))
    return _encoded(picture, "PNG")


@contextmanager
def _opened(name: str, data: bytes) -> Iterator[Image]:
    """Reads only the header, so a picture past a limit is refused before it takes any memory."""
    from PIL import Image, UnidentifiedImageError

    _set_up_pillow()
    if len(data) > MAX_PICTURE_BYTES:
        cause = f"{name} is larger than {format_bytes(MAX_PICTURE_BYTES)}."
        raise ThunderloomError.of("input", cause, "Export it at a smaller size.")
    try:
        with Image.open(BytesIO(data), formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                size = f"{image.width:,} by {image.height:,} pixels"
                cause = f"{name} is {size}, and the limit is {MAX_PIXELS // 10**6} megapixels."
                raise ThunderloomError.of("input", cause, "Export it at a smaller size.")
            yield image
    except UnidentifiedImageError as error:
        cause = f"{name} is not a picture that can be read."
        raise ThunderloomError.of("input", cause, _FORMAT_FIX) from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        cause = f"{name} is a damaged picture: {str(error).strip().rstrip('.')}."
        raise ThunderloomError.of("input", cause, "Export or download it again.") from error


@cache
def _set_up_pillow() -> None:
    import pi_heif
    from PIL import Image

    pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
    Image.MAX_IMAGE_PIXELS = None  # it is below ours, which is checked on opening


def _upright(image: Image) -> Image:
    from PIL import Image, ImageOps

    scale = min(1.0, sqrt(KEPT_PIXELS / (image.width * image.height)))
    size = max(1, int(image.width * scale)), max(1, int(image.height * scale))
    image.draft(None, size)  # a JPEG decodes straight to a fraction of its size
    if image.mode.startswith("I;16"):
        image = image.point(lambda level: level / 257).convert("L")
    if image.mode not in ("RGB", "RGBA", "L") or "transparency" in image.info:
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    picture = ImageOps.exif_transpose(image.resize(size, Image.Resampling.LANCZOS, None, 3))
    if picture.mode == "RGBA":
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture)
    picture = picture.convert("RGB")
    picture.info.clear()  # such as where it was taken
    return picture


def _encoded(picture: Image, kind: str, **options: int) -> bytes:
    picture.save(file := BytesIO(), kind, **options)
    return file.getvalue()
