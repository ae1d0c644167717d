"""Decoding the pictures that phones and other apps make."""

import struct
import zlib
from io import BytesIO
from pathlib import Path

import pytest
from PIL import Image
from pydantic import ValidationError

from tests.support.pictures import picture
from thunderloom.attachments.pictures import compact_picture, decode_picture, is_picture
from thunderloom.domain.picture import KEPT_PIXELS, MAX_PICTURE_BYTES
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.request import Message

ON_ITS_SIDE = 6  # the EXIF orientation of a photo that was taken upright


def saved(image, kind, **options):
    image.save(file := BytesIO(), kind, **options)
    return file.getvalue()


def photo(size):
    """Red on the left as it is stored, and so on top once it is upright."""
    image, exif = Image.new("RGB", size, "blue"), Image.Exif()
    image.paste("red", (0, 0, size[0] // 2, size[1]))
    exif[274], exif[271] = ON_ITS_SIDE, "A phone"
    return saved(image, "JPEG", exif=exif)


@pytest.mark.parametrize(
    "data",
    [photo((128, 64)), photo((4032, 3024)), Path(__file__).with_name("rotated.heic").read_bytes()],
    ids=["small", "large", "heic"],
)
def test_a_phones_photo_comes_out_upright_and_small(data):
    compact = compact_picture("a", data)
    assert compact_picture("a", compact) == compact
    image = decode_picture("a", compact)
    assert image.width < image.height <= KEPT_PIXELS / image.width
    assert image.getpixel((image.width - 5, 5)) == pytest.approx((255, 0, 0), abs=12)
    assert image.getpixel((5, image.height - 5)) == pytest.approx((0, 0, 255), abs=12)


@pytest.mark.parametrize(
    ("mode", "colour", "kind", "expected"),
    [
        ("RGBA", (0, 0, 0, 0), "PNG", (255, 255, 255)),
        ("LA", (0, 0), "PNG", (255, 255, 255)),
        ("I;16", 32896, "PNG", (128, 128, 128)),
        ("CMYK", (0, 255, 255, 0), "TIFF", (255, 0, 0)),
        ("RGB", (0, 0, 255), "GIF", (0, 0, 255)),
        ("1", 1, "BMP", (255, 255, 255)),
        ("RGB", (0, 0, 255), "WEBP", (0, 0, 255)),
    ],
)
def test_every_kind_of_pixel_becomes_the_colour_that_a_person_sees(mode, colour, kind, expected):
    data = compact_picture("a", saved(Image.new(mode, (8, 8), colour), kind))
    assert decode_picture("a", data).getpixel((4, 4)) == pytest.approx(expected, abs=3)


def test_a_picture_past_a_limit_is_refused_from_its_header():
    small = picture(0)
    header = b"IHDR" + struct.pack(">II", 20_000, 20_000) + small[24:29]
    with pytest.raises(ThunderloomError, match="20,000 by 20,000 pixels, and the limit is 210"):
        compact_picture(
            "a", small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]
        )
    with pytest.raises(ThunderloomError, match="larger than 64"):
        decode_picture("a", bytes(MAX_PICTURE_BYTES + 1))


def test_text_that_begins_like_a_picture_is_not_one():
    assert not is_picture("cars.txt", b"BMW and Audi are makes of car, as is Opel.")
    assert is_picture("download", picture(0))
    assert is_picture("cut.jpg", b"")


def test_a_message_takes_bytes_and_never_a_path():
    message = Message(role="user", images=[picture(0)])
    assert Message.model_validate_json(message.model_dump_json()) == message
    with pytest.raises(ValidationError, match="no path or URL is opened"):
        Message(role="user", images=["/tmp/cat.png"])
