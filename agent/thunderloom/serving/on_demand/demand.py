"""Which requests hold or wait for which models, and so which models are idle. Pure.

Requests are served in order of arrival, with one exception: all that wait for a model go together
once it has its memory. A model that must make room takes no new request, so nothing starves.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf

from thunderloom.domain.embedding import EmbeddingSpec
from thunderloom.domain.on_demand import Loading, Residency
from thunderloom.domain.status import Status
from thunderloom.protocol.on_demand import Granted, Hold, Refused

ADOPTION_S = 3.0  # for the requests of a model that another Mac loaded to bring their holds here


@dataclass(frozen=True)
class Resident:
    """A model that has memory, or is on its way to it."""

    grant: Granted
    on_demand: bool
    is_loading: bool = False
    is_answering: bool = False
    is_usable: bool = True  # or it waits for a Mac, and a request would have it planned again
    is_reachable: bool = True  # or it may be in use on the other side of a partition
    context_tokens: float = inf
    embedding: EmbeddingSpec | None = None


Residents = Mapping[str, Resident]  # by model


def residents_of(status: Status) -> dict[str, Resident]:
    online = {node.name for node in status.nodes if node.online}
    residents = {
        each.model: Resident(
            Granted(id=each.id, epoch=each.epoch),
            each.on_demand,
            is_loading=each.state == "loading",
            is_answering=each.is_answering,
            is_usable=not (each.on_demand and each.state == "waiting"),
            is_reachable=each.coordinator in online,
            context_tokens=each.workload.context_tokens,
        )
        for each in status.deployments
        if each.is_live
    }
    for node in status.nodes:
        for worker in node.embedding_workers:
            grant = Granted(id=worker.id, node=node.name)
            residents[worker.model] = Resident(
                grant, on_demand=True, is_loading=not worker.is_ready, embedding=worker.spec
            )
    return residents


@dataclass(eq=False)
class Claim:
    """One request's hold, and the latest answer to it."""

    hold: Hold
    answer: Loading | Granted | Refused | None = None

    @property
    def is_waiting(self) -> bool:
        return not (self.hold.is_running or isinstance(self.answer, Granted | Refused))


@dataclass
class _Use:
    last_s: float
    keep_alive_s: float  # negative: indefinitely
    spared_until_s: float = -inf


class Demand:
    def __init__(self) -> None:
        self.draining: frozenset[str] = frozenset()  # models that take no new request
        self._claims: list[Claim] = []  # oldest first
        self._uses: dict[str, _Use] = {}

    def add(self, hold: Hold) -> Claim:
        self._claims.append(claim := Claim(hold))
        return claim

    def remove(self, claim: Claim, now_s: float) -> None:
        self._claims.remove(claim)
        if (use := self._uses.get(claim.hold.model)) and not claim.is_waiting:
            use.last_s = now_s
            if claim.hold.is_running and claim.hold.keep_alive_s is not None:
                use.keep_alive_s = claim.hold.keep_alive_s

    def observe(self, residents: Residents, keep_alive_s: float, now_s: float) -> None:
        """Grant what can be granted. A model that is new here gets `keep_alive_s`."""
        self._uses = {model: use for model, use in self._uses.items() if model in residents}
        for model, resident in residents.items():
            use = self._uses.setdefault(model, _Use(now_s, keep_alive_s, now_s + ADOPTION_S))
            if resident.is_answering or resident.is_loading:
                use.last_s = now_s
        for claim in self._claims:
            hold, found = claim.hold, residents.get(claim.hold.model)
            is_open = found and (hold.model not in self.draining or found.is_loading)
            if claim.is_waiting and found and is_open and _serves(found, hold):
                claim.answer, use = found.grant, self._uses[hold.model]
                use.keep_alive_s = keep_alive_s if hold.keep_alive_s is None else hold.keep_alive_s

    def loaded_here(self, model: str) -> None:
        if use := self._uses.get(model):
            use.spared_until_s = -inf

    def forget_uses(self) -> None:
        """Another Mac hears of the requests, so what is known here would go out of date."""
        self._uses.clear()

    def expire(self, model: str) -> None:
        """Let the model go as soon as it is idle."""
        if use := self._uses.get(model):
            use.keep_alive_s = 0

    def wanted(self, residents: Residents) -> list[tuple[str, int | None]]:
        """Each model and context that has to be loaded, the longest awaited first."""
        holds = (claim.hold for claim in self._claims if claim.is_waiting)
        lacking = (hold for hold in holds if not _serves(residents.get(hold.model), hold))
        return list(dict.fromkeys((hold.model, hold.context_tokens) for hold in lacking))

    def waiting(self, model: str) -> list[Claim]:
        return [claim for claim in self._claims if claim.is_waiting and claim.hold.model == model]

    def is_idle(self, model: str, residents: Residents, now_s: float) -> bool:
        is_held = any(c.hold.model == model and not c.is_waiting for c in self._claims)
        use = self._uses.get(model)
        is_spared = use is None or now_s < use.spared_until_s
        return not (is_held or is_spared or residents[model].is_answering)

    def unloadable(self, residents: Residents, now_s: float) -> list[str]:
        """The models that were loaded on demand: the longest idle first, and the busy last."""

        def order(model: str) -> tuple[bool, float]:
            use = self._uses.get(model)
            return not self.is_idle(model, residents, now_s), use.last_s if use else now_s

        own = (model for model, each in residents.items() if each.on_demand and each.is_reachable)
        pinned = {claim.hold.model for claim in self._claims if claim.hold.is_pinned}
        return sorted((model for model in own if model not in pinned), key=order)

    def residencies(self, residents: Residents, now_s: float) -> list[Residency]:
        found = []
        for model in self.unloadable(residents, now_s):
            use, is_idle = self._uses[model], self.is_idle(model, residents, now_s)
            left_s = max(0.0, use.keep_alive_s - (now_s - use.last_s) * is_idle)
            unloads_in_s = None if use.keep_alive_s < 0 else left_s
            found.append(Residency(model=model, is_idle=is_idle, unloads_in_s=unloads_in_s))
        return found

    def expired(self, residents: Residents, now_s: float) -> list[str]:
        due = (each for each in self.residencies(residents, now_s) if each.unloads_in_s == 0)
        return [each.model for each in due if each.is_idle and not self.waiting(each.model)]


def _serves(resident: Resident | None, hold: Hold) -> bool:
    if resident is None or not resident.is_usable:
        return False
    return (hold.context_tokens or 0) <= resident.context_tokens
