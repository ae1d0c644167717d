"""`models check` for a model that may be on any Mac, or only on the Hub. Nothing is stored."""

import asyncio
import json
from contextlib import aclosing, suppress
from typing import Any

from thunderloom.domain.manifest import Manifest, ModelFile, is_on_hub
from thunderloom.domain.model import ModelSource
from thunderloom.domain.model_check import ModelCheck
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.units import format_bytes
from thunderloom.models.check import TokenizerFiles, check_checkpoint, refused
from thunderloom.models.local.store import LocalStore
from thunderloom.models.spec.checkpoint import MAX_JSON_BYTES
from thunderloom.models.spec.tokenizer_files import SETTINGS_FILES, TEMPLATE_FILE, TokenizerSettings
from thunderloom.protocol.model_files import READ_FILE, READ_HUB_FILE, ReadFile
from thunderloom.protocol.route import ByteStream
from thunderloom.store.resolve import find_head, resolve_model
from thunderloom.store.sources import FileSources, SourceNode, no_source_error


async def check_model(text: str, store: LocalStore, sources: FileSources) -> ModelCheck:
    try:
        resolved = await resolve_model(text, store, sources)
        checkpoint = await asyncio.to_thread(resolved.checkpoint)
        tokenizers = [await _tokenizer_files(each, sources) for each in resolved.manifests]
    except ThunderloomError as error:
        return refused(text, error)
    source = resolved.manifest.source
    check = await asyncio.to_thread(check_checkpoint, source, checkpoint, tokenizers)
    if check.loads and not (check.drafter or check.embedding):
        spec = await asyncio.to_thread(resolved.describe)
        head = await find_head(spec, sources, asks_hub=not resolved.is_stored)
        return check.model_copy(update={"drafter": head is not None})
    return check


async def _tokenizer_files(manifest: Manifest, sources: FileSources) -> TokenizerFiles:
    source = manifest.source
    files = filter(None, map(manifest.file, (TEMPLATE_FILE, *SETTINGS_FILES)))
    texts = {file.name: await _read_text(source, file, sources) for file in files}
    template = texts.pop(TEMPLATE_FILE, None)
    documents = {name: _document(source, name, text) for name, text in texts.items()}
    settings = TokenizerSettings(json.loads(manifest.config), documents, template)
    return TokenizerFiles(manifest.names, settings)


async def _read_text(source: ModelSource, file: ModelFile, sources: FileSources) -> str:
    if file.size_bytes > MAX_JSON_BYTES:
        raise _damaged(source, file.name, f"is larger than {format_bytes(MAX_JSON_BYTES)}")
    try:
        return (await _read(source, file, sources)).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise _damaged(source, file.name, "is not UTF-8 text") from None


async def _read(source: ModelSource, file: ModelFile, sources: FileSources) -> bytes:
    """From a Mac that has the file, so that a stored model can be checked offline."""

    async def read_from(mac: SourceNode, route: ByteStream[ReadFile]) -> bytes:
        data = bytearray()
        wanted = ReadFile(source=source, name=file.name)
        async with aclosing(mac.endpoint.stream(route, wanted)) as chunks:
            async for chunk in chunks:
                data += chunk
                if len(data) > file.size_bytes:
                    break
        return bytes(data[: file.size_bytes])

    for mac, listing in await sources.listings(source):
        if file.name in listing.held:
            with suppress(ThunderloomError):
                return await read_from(mac, READ_FILE)
    if not is_on_hub(source):
        raise no_source_error(source)
    return await sources.via_any_node(lambda mac: read_from(mac, READ_HUB_FILE))


def _document(source: ModelSource, name: str, text: str) -> dict[str, Any]:
    try:
        return dict(json.loads(text).items())
    except (ValueError, AttributeError, RecursionError):
        raise _damaged(source, name, "does not hold a JSON object") from None


def _damaged(source: ModelSource, name: str, fault: str) -> ThunderloomError:
    fix = "Use another copy or conversion of the model."
    return ThunderloomError.of("model", f"{source.name}'s {name} {fault}.", fix)
