"""The leader's vision tower, with the preprocessing that goes before it."""

from functools import lru_cache
from hashlib import sha256
from threading import Lock

import mlx.core as mx

from thunderloom.attachments.pictures import decode_picture
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.engine.vision.families import Family, PictureLayout, Pixels
from thunderloom.engine.vision.spans import PictureSpan
from thunderloom.planner.memory_model.footprint import PREPROCESSED_PICTURES

NO_TOWER = Problem(
    code="input",
    cause="This model cannot see pictures.",
    fix="Use a model that can, or send only text.",
    field="messages",
)

_MAX_LAYOUTS = 4096


class VisionTower:
    """A picture whose tokens are in the prefix cache is neither decoded nor encoded again."""

    def __init__(self, family: Family, dtype: mx.Dtype, is_two_way: bool) -> None:
        self.family = family
        self.is_two_way = is_two_way
        self._dtype = dtype
        self._layouts: dict[bytes, PictureLayout] = {}  # by digest, oldest first
        self._lock = Lock()
        self._preprocess = lru_cache(PREPROCESSED_PICTURES)(self._decode)

    def lay_out(self, data: bytes) -> tuple[bytes, PictureLayout]:
        """A picture's digest and layout. Any thread may call this."""
        digest = sha256(data).digest()
        layout = self._layouts.get(digest) or self._preprocess(data)[0]
        with self._lock:
            self._layouts[digest] = layout
            if len(self._layouts) > _MAX_LAYOUTS:
                del self._layouts[next(iter(self._layouts))]
        return digest, layout

    def encode(self, span: PictureSpan) -> mx.array:
        """Features by level, token and channel. They are evaluated, to free the tower's work."""
        levels = self.family.encode(self._preprocess(span.data)[1][span.tile])
        features = mx.stack(levels).astype(self._dtype)
        if features.shape[1] != span.stop - span.start:
            cause = (
                f"The vision tower gave {features.shape[1]} tokens for a picture, "
                f"and the model's preprocessor expects {span.stop - span.start}."
            )
            fix = "Use the preprocessor_config.json that the model was published with."
            raise ThunderloomError.of("model", cause, fix)
        mx.eval(features)
        return features

    def _decode(self, data: bytes) -> tuple[PictureLayout, list[Pixels]]:
        image = decode_picture("A picture", data)
        try:
            return self.family.preprocess(image)
        except (ValueError, ZeroDivisionError) as error:
            size = f"{image.width:,} by {image.height:,} pixels"
            cause = f"This model cannot take a picture of {size}: {str(error).rstrip('.')}."
            raise ThunderloomError.in_field("messages", cause, "Crop it.") from error
