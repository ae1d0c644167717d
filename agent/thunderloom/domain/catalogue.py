"""Models from the catalogue or from a Hub search, each with its quantisations."""

from typing import Any

from pydantic import Field

from thunderloom.domain.base import Frozen


class ModelVariant(Frozen):
    """One repository on the Hub: a model in one precision."""

    ref: str
    label: str  # such as "4-bit"
    gated: bool = False


class ModelListing(Frozen):
    title: str
    variants: tuple[ModelVariant, ...]


class CatalogueVariant(ModelVariant):
    about_bytes: int  # an estimate; the weight headers give the exact size
    bits: str | None = None  # None: as its entry's config says
    # For mixed precision: the bits of the modules that match each pattern. The first match counts.
    module_bits: dict[str, int] = Field(default_factory=dict)


class CatalogueEntry(Frozen):
    """A built-in model. One with no variants can be planned for, but not downloaded."""

    name: str  # as a model reference, it means the first variant
    title: str
    note: str = ""
    # For planning only: they may name other models of the same dimensions.
    aliases: tuple[str, ...] = ()
    variants: tuple[CatalogueVariant, ...] = ()
    config: dict[str, Any]  # the architectural numbers of its config.json

    @property
    def ref(self) -> str:
        return self.variants[0].ref

    @property
    def about_bytes(self) -> int:
        return self.variants[0].about_bytes

    def title_of(self, variant: CatalogueVariant) -> str:
        is_plain = len(self.variants) == 1 and variant.label == "16-bit"
        return self.title if is_plain else f"{self.title}, {variant.label}"
