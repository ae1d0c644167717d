"""How each family turns a picture into tiles and prompt text, and a tile into features.

The towers are mlx-vlm's, and the preprocessors are those that mlx-vlm itself uses.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

import mlx.core as mx
import numpy as np

from thunderloom.domain.model import VisionFamily

if TYPE_CHECKING:
    from PIL.Image import Image

Pixels = tuple[Any, ...]  # the numpy arrays that a tower takes for one tile


@dataclass(frozen=True)
class PictureLayout:
    text: str  # stands for the picture in the prompt, with one soft token for each tile
    tile_tokens: tuple[int, ...]
    shape: tuple[int, int] | None = None  # rows and columns, if positions have three axes


class Family(ABC):
    towers: tuple[str, ...]  # the attributes of mlx-vlm's model that encode pictures
    marker: str  # what the chat template writes for a picture
    soft_token: str
    fed_token: int | None = None  # what the model is fed for a soft token, if not its own id

    def __init__(
        self, model: Any, settings: Mapping[str, Any], token_text: Callable[[str, str], str]
    ) -> None:
        """`token_text` gives the token that a key of the config names, or else its usual text."""
        self._model = model
        self._set_up(settings, token_text)

    @abstractmethod
    def _set_up(
        self, settings: Mapping[str, Any], token_text: Callable[[str, str], str]
    ) -> None: ...

    @abstractmethod
    def preprocess(self, image: Image) -> tuple[PictureLayout, list[Pixels]]:
        """Uses no MLX, so any thread may call it."""

    @abstractmethod
    def encode(self, pixels: Pixels) -> list[mx.array]:
        """What replaces the tile's embeddings, and then what is added after each first layer."""


class SmolVLM(Family):
    towers = "vision_model", "connector"

    def _set_up(self, settings: Mapping[str, Any], token_text: Callable[[str, str], str]) -> None:
        module = import_module("transformers.models.idefics3.image_processing_pil_idefics3")
        self._processor = module.Idefics3ImageProcessorPil(**settings)
        self.marker = self.soft_token = token_text("image_token_id", "<image>")

    def preprocess(self, image: Image) -> tuple[PictureLayout, list[Pixels]]:
        from mlx_vlm.models.idefics3.processing_idefics3 import get_image_prompt_string

        found, config = self._processor([[image]], return_row_col_info=True), self._model.config
        rows, columns, tiles = found["rows"][0][0], found["cols"][0][0], found["pixel_values"][0]
        markers = "<fake_token_around_image>", self.soft_token, "<global-img>"
        side = tiles[0].shape[-1] // config.vision_config.patch_size // config.scale_factor
        text = get_image_prompt_string(rows, columns, 1, *markers)
        return PictureLayout(text, (side * side,) * len(tiles)), [(tile,) for tile in tiles]

    def encode(self, pixels: Pixels) -> list[mx.array]:
        tile = mx.array(pixels[0])[None].transpose(0, 2, 3, 1)
        side = tile.shape[1] // self._model.config.vision_config.patch_size
        hidden, *_ = self._model.vision_model(tile, mx.ones((1, side, side), mx.bool_))
        return [self._model.connector(hidden)[0]]


class Qwen(Family):
    """Qwen3-VL, and Qwen3.5 and later."""

    towers = ("vision_tower",)

    def _set_up(self, settings: Mapping[str, Any], token_text: Callable[[str, str], str]) -> None:
        from mlx_vlm.models.qwen3_vl.processing_qwen3_vl import Qwen3VLImageProcessor

        self._processor = Qwen3VLImageProcessor(**settings)
        self.soft_token = token_text("image_token_id", "<|image_pad|>")
        self.marker = f"<|vision_start|>{self.soft_token}<|vision_end|>"

    def preprocess(self, image: Image) -> tuple[PictureLayout, list[Pixels]]:
        found, merge = self._processor([image]), self._processor.merge_size
        grid = found["image_grid_thw"]
        rows, columns = int(grid[0, 1]) // merge, int(grid[0, 2]) // merge
        layout = PictureLayout(self.marker, (rows * columns,), (rows, columns))
        return layout, [(found["pixel_values"], grid)]

    def encode(self, pixels: Pixels) -> list[mx.array]:
        tower = self._model.vision_tower
        patches = mx.array(pixels[0]).astype(tower.patch_embed.proj.weight.dtype)
        features, deepstack = tower(patches, mx.array(pixels[1]))
        return [features, *(deepstack or ())]


class Gemma3(Family):
    towers = "vision_tower", "multi_modal_projector"
    fed_token = 0  # some checkpoints have no embedding for the soft token

    def _set_up(self, settings: Mapping[str, Any], token_text: Callable[[str, str], str]) -> None:
        module = import_module("transformers.models.gemma3.image_processing_pil_gemma3")
        self._processor = module.Gemma3ImageProcessorPil(**settings)
        self.marker = token_text("boi_token_index", "<start_of_image>")
        self.soft_token = token_text("image_token_index", "<image_soft_token>")
        end = token_text("eoi_token_index", "<end_of_image>")
        tokens = self._model.multi_modal_projector.tokens_per_side**2
        self._layout = PictureLayout(f"\n\n{self.marker}{self.soft_token}{end}\n\n", (tokens,))

    def preprocess(self, image: Image) -> tuple[PictureLayout, list[Pixels]]:
        found = self._processor([[image]], do_pan_and_scan=False)
        return self._layout, [(np.asarray(found["pixel_values"][0]),)]

    def encode(self, pixels: Pixels) -> list[mx.array]:
        projector = self._model.multi_modal_projector
        tile = mx.array(pixels[0])[None].transpose(0, 2, 3, 1)
        hidden, *_ = self._model.vision_tower(tile.astype(projector.mm_soft_emb_norm.weight.dtype))
        features = projector(hidden)[0]
        # The model multiplies its embeddings by this, in bfloat16.
        return [features / mx.array(features.shape[-1] ** 0.5, mx.bfloat16).astype(features.dtype)]


class Gemma4(Family):
    towers = "vision_tower", "vision_embedder", "embed_vision"
    fed_token = 0  # which its per-layer inputs look up for a picture

    def _set_up(self, settings: Mapping[str, Any], token_text: Callable[[str, str], str]) -> None:
        from mlx_vlm.models.gemma4.processing_gemma4 import Gemma4ImageProcessor
        from mlx_vlm.models.gemma4_unified.processing_gemma4_unified import (
            Gemma4UnifiedImageProcessor,
        )

        self._has_tower = "vision_tower" in self._model  # the unified models embed patches directly
        kind = Gemma4ImageProcessor if self._has_tower else Gemma4UnifiedImageProcessor
        self._processor = kind(**settings)
        self.marker = self.soft_token = token_text("image_token_id", "<|image|>")
        start, end = token_text("boi_token_id", "<|image>"), token_text("eoi_token_id", "<image|>")
        self._text = f"{start}{self.soft_token}{end}"

    def preprocess(self, image: Image) -> tuple[PictureLayout, list[Pixels]]:
        found, (tokens,) = self._processor([image])
        names = ["pixel_values"] + ["image_position_ids"] * (not self._has_tower)
        return PictureLayout(self._text, (tokens,)), [tuple(found[name] for name in names)]

    def encode(self, pixels: Pixels) -> list[mx.array]:
        encode = self._model.encode_image if self._has_tower else self._model.get_image_features
        features = encode(*map(mx.array, pixels))
        width = features.shape[-1]
        return [features.reshape(-1, width) / width**0.5]  # the model scales its embeddings up


FAMILIES: dict[VisionFamily, type[Family]] = {
    "smolvlm": SmolVLM,
    "qwen": Qwen,
    "gemma3": Gemma3,
    "gemma4": Gemma4,
}
