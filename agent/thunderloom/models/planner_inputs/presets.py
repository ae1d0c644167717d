"""Presets of chips, links and whole clusters, for simulated clusters."""

import re
from functools import cache
from importlib.resources import files

from thunderloom.domain.base import Frozen
from thunderloom.domain.chips import CHIPS, Chip
from thunderloom.domain.cluster_file import ClusterPreset, LinkPreset


class _Presets(Frozen):
    links: tuple[LinkPreset, ...]
    clusters: tuple[ClusterPreset, ...]


def chip_presets() -> tuple[Chip, ...]:
    return CHIPS


def link_presets() -> tuple[LinkPreset, ...]:
    return _presets().links


def cluster_presets() -> tuple[ClusterPreset, ...]:
    return _presets().clusters


def find_link_preset(text: str) -> LinkPreset | None:
    for preset in link_presets():
        if _normalised(text) in map(_normalised, (preset.name, preset.title, *preset.aliases)):
            return preset
    return None


def find_cluster_preset(text: str) -> ClusterPreset | None:
    return next(
        (item for item in cluster_presets() if _normalised(item.name) == _normalised(text)), None
    )


def _normalised(name: str) -> str:
    """Keeps dots, so that Ethernet 2.5 differs from Ethernet 25."""
    return re.sub(r"[^a-z0-9.]", "", name.casefold())


@cache
def _presets() -> _Presets:
    text = files("thunderloom_resources").joinpath("presets.json").read_bytes()
    return _Presets.model_validate_json(text)
