"""The models that the API offers: the deployed ones, and those that its settings let it load."""

from collections.abc import Callable

from thunderloom.api.errors import ApiError
from thunderloom.api.models import ServedModel, choose_model, find_named, served_models
from thunderloom.domain.api import ApiSettings
from thunderloom.domain.on_demand import AvailableModel, LoadRequest, ModelKind
from thunderloom.domain.status import Status
from thunderloom.protocol import control, on_demand
from thunderloom.protocol.route import Empty, Endpoint

_SWITCH_ON = (
    "Switch on loading on demand on the API screen, or use `thunderloom serve --on-demand`."
)


class ModelDirectory:
    def __init__(self, agent: Endpoint, settings: Callable[[], ApiSettings]) -> None:
        self._agent = agent
        self._settings = settings

    async def status(self) -> Status:
        return await self._agent.call(control.STATUS, Empty())

    async def listed(self, with_details: bool = False) -> list[ServedModel]:
        """Those that would answer. `with_details` also describes the deployed ones."""
        status = await self.status()
        live = [each for each in status.deployments if each.is_live]
        needs_list = with_details or self._settings().on_demand or _embedding_models(status)
        return served_models(live, await self._loadable(status) if needs_list else ())

    async def choose(self, name: str, kind: ModelKind | None = None) -> ServedModel:
        status, settings = await self.status(), self._settings()
        models = served_models(status.deployments, ())
        running = find_named(models, name)
        is_running = running and running.deployment and running.deployment.takes_requests
        may_load = settings.on_demand or kind == "embedding" or _embedding_models(status)
        if may_load and not is_running:  # listing asks every Mac, so most requests skip it
            models = served_models(status.deployments, await self._loadable(status))
        try:
            chosen = choose_model(models, name, settings.default_model, settings.on_demand)
        except ApiError as error:
            if error.status == 404 and not settings.on_demand and await self._is_stored(name):
                message = f"{name} is stored, and is not running. {_SWITCH_ON}"
                raise ApiError(404, message, "model") from None
            raise
        if kind == "chat" and chosen.kind != kind:
            raise ApiError(400, f"{chosen.id} is an embedding model, and writes no text.", "model")
        if kind == "embedding" and chosen.kind != kind:
            fix = "Name one with sentence-transformers' files, such as all-MiniLM-L6-v2."
            raise ApiError(400, f"{chosen.id} is not an embedding model. {fix}", "model")
        return chosen

    def load_request(
        self, served: ServedModel, context_tokens: int | None, keep_alive_s: float | None
    ) -> LoadRequest | None:
        """What holds the model for a request. None if that is unnecessary."""
        is_short = served.deployment is not None and (context_tokens or 0) > served.context_tokens
        if served.is_by_hand and not is_short:
            return None
        if is_short and not (served.is_by_hand or self._settings().on_demand):
            cause = f"{served.id} is loaded with a context of {served.context_tokens} tokens."
            raise ApiError(400, f"{cause} {_SWITCH_ON}", "options.num_ctx")
        return LoadRequest(
            model=served.model, context_tokens=context_tokens, keep_alive_s=keep_alive_s
        )

    async def _loadable(self, status: Status) -> list[AvailableModel]:
        """Without on-demand loading, only those that are loaded already."""
        loaded = {each.model for each in status.deployments if each.is_live}
        loaded |= _embedding_models(status)
        stored = await self._agent.call(on_demand.AVAILABLE, Empty())
        return [each for each in stored if self._settings().on_demand or each.model in loaded]

    async def _is_stored(self, name: str) -> bool:
        stored = await self._agent.call(on_demand.AVAILABLE, Empty())
        return any(find_named([each], name) for each in served_models((), stored))


def _embedding_models(status: Status) -> set[str]:
    return {worker.model for worker in status.embedding_workers}
