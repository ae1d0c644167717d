"""Ollama's routes about models: those that list and describe them, and those that are refused."""

import hashlib
import time
from functools import partial

from aiohttp import web

from thunderloom import __version__
from thunderloom.api.body import read_body
from thunderloom.api.dialects.ollama_encoder import timestamp
from thunderloom.api.dialects.request import ApiBody
from thunderloom.api.directory import ModelDirectory
from thunderloom.api.errors import ApiError, Json
from thunderloom.api.models import ServedModel, find_named
from thunderloom.domain.model import ModelSource
from thunderloom.domain.node import Node
from thunderloom.protocol import model_store, on_demand
from thunderloom.protocol.route import Empty, Endpoint

# Clients compare it with the releases that brought tools, schemas and thinking.
_OLLAMA_VERSION = "0.13.0"
_FOR_EVER_S = 100 * 365 * 86400.0

_DOWNLOAD = "Use the Models screen, or `thunderloom models download MODEL`."
_OWN_FOLDER = "Put the model's files in a folder, and deploy that once to make it known."
_REFUSED = {
    "/api/pull": f"A request never downloads a model. {_DOWNLOAD}",
    "/api/delete": "A request never deletes a model. Use the Models screen, or "
    "`thunderloom models delete MODEL`.",
    "/api/create": f"Models are not created here. {_OWN_FOLDER}",
    "/api/copy": f"Models are not copied or renamed here. {_OWN_FOLDER}",
    "/api/blobs/{digest}": f"Files are not uploaded here. {_OWN_FOLDER}",
    "/api/push": "Models are not published from here. Use `hf upload`.",
}
_FLOATS = {"float32": "F32", "float16": "F16", "bfloat16": "BF16"}


class _ShowRequest(ApiBody):
    name: str = ""  # older clients' word for `model`


class OllamaModelRoutes:
    def __init__(self, agent: Endpoint, directory: ModelDirectory) -> None:
        self._agent = agent
        self._directory = directory

    def add_to(self, routes: web.UrlDispatcher) -> None:
        routes.add_get("/", _heartbeat)
        routes.add_get("/api/version", _version)
        routes.add_get("/api/tags", self._tags)
        routes.add_get("/api/ps", self._ps)
        routes.add_post("/api/show", self._show)
        for path, message in _REFUSED.items():
            routes.add_route("*", path, partial(_refuse, message))

    async def _tags(self, _: web.Request) -> web.Response:
        models = await self._directory.listed(with_details=True)
        return web.json_response({"models": list(map(_describe, models))})

    async def _ps(self, _: web.Request) -> web.Response:
        models = await self._directory.listed(with_details=True)
        status, entries = await self._directory.status(), []
        residencies = await self._agent.call(on_demand.RESIDENCIES, Empty())
        left_s = {each.model: each.unloads_in_s for each in residencies}
        ids = {each.model: each.id for each in status.deployments}
        ids |= {w.model: w.id for w in status.embedding_workers}
        for served in models:
            sizes = [(n, n.reserved_bytes.get(ids.get(served.model, ""), 0)) for n in status.nodes]
            if total := sum(size for _, size in sizes):
                left = left_s.get(served.model)
                left = _FOR_EVER_S if left is None else min(left, _FOR_EVER_S)
                loaded = {
                    "size": total,
                    "size_vram": sum(size for node, size in sizes if _uses_gpu(node)),
                    "expires_at": timestamp(time.time() + left),
                    "context_length": served.context_tokens,
                }
                entries.append(_describe(served) | loaded)
        return web.json_response({"models": entries})

    async def _show(self, http: web.Request) -> web.Response:
        body = _ShowRequest.read(await read_body(http))
        if not (name := body.model or body.name):
            raise ApiError(400, "Field required", "model")
        listed = await self._directory.listed(with_details=True)
        served = find_named(listed, name) or await self._directory.choose(name)
        info: Json = {"general.basename": ModelSource(ref=served.model).name}
        features = {"completion": served.kind == "chat", "embedding": served.kind == "embedding"}
        if stored := served.stored:
            check = await self._agent.call(
                model_store.CHECK, model_store.CheckModel(model=served.model)
            )
            features |= {"tools": check.tools, "thinking": check.reasoning}
            info |= {
                "general.architecture": stored.architecture,
                "general.parameter_count": stored.parameters,
                f"{stored.architecture}.context_length": served.context_tokens,
                f"{stored.architecture}.embedding_length": stored.hidden_size,
            }
        features["vision"] = served.sees_pictures
        described = _describe(served)
        return web.json_response(
            dict.fromkeys(("modelfile", "parameters", "template"), "")
            | {name: described[name] for name in ("details", "modified_at")}
            | {"model_info": info, "capabilities": [name for name in features if features[name]]}
        )


async def _heartbeat(_: web.Request) -> web.Response:
    return web.Response(text="Ollama is running")  # clients look for these very words


async def _version(_: web.Request) -> web.Response:
    return web.json_response({"version": _OLLAMA_VERSION, "thunderloom": __version__})


async def _refuse(message: str, _: web.Request) -> web.Response:
    raise ApiError(403, message)


def _describe(served: ServedModel) -> Json:
    stored, details = served.stored, {"parent_model": "", "format": "safetensors"}
    facts: Json = {}
    if stored:
        bits = stored.quantisation and f"Q{stored.quantisation.bits}"
        facts = {
            "family": stored.architecture,
            "families": [stored.architecture],
            "parameter_size": _parameter_size(stored.parameters),
            "quantization_level": bits or _FLOATS.get(stored.dtype, stored.dtype),
        }
    revision = stored.source.revision if stored else None
    return {
        "name": served.id,
        "model": served.id,
        "modified_at": timestamp(stored.stored_s if stored else 0),
        "size": stored.weight_bytes if stored else 0,
        "digest": hashlib.sha256(f"{served.model}@{revision}".encode()).hexdigest(),
        "details": details | facts,
    }


def _parameter_size(count: int) -> str:
    scale, unit = next((each for each in ((1e9, "B"), (1e6, "M")) if count >= each[0]), (1e3, "K"))
    return f"{count / scale:.1f}{unit}"


def _uses_gpu(node: Node) -> bool:
    device = node.hardware.device if node.hardware else None
    return device is not None and "cpu" not in (device.device, node.settings.device)
