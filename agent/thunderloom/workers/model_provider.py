"""What the supervisor needs from the model store."""

from collections.abc import AsyncGenerator
from typing import Protocol

from thunderloom.domain.model import ModelSource
from thunderloom.protocol.model_store import ProvideFiles


class ModelProvider(Protocol):
    def provide(self, need: ProvideFiles) -> AsyncGenerator[float, None]:
        """Yield the fraction done. Closing it stops the transfer, and keeps the partial files."""

    async def folder_of(self, source: ModelSource) -> str:
        """The revision's folder, once provided. Files provided later go into the same folder."""
