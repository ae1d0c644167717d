"""Small pictures for tests."""

from io import BytesIO

import numpy as np
from PIL import Image


def picture(seed, size=(48, 32)):
    noise = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8)
    Image.fromarray(noise).save(file := BytesIO(), "PNG")
    return file.getvalue()
