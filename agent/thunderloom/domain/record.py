"""What a person wants for one model. Every Mac stores this record, and reports it to the others."""

import hashlib
from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field

from thunderloom.domain.base import Frozen
from thunderloom.domain.deployment import DeploymentSpec, ImprovementPolicy
from thunderloom.domain.node import MAX_NAME_CHARACTERS

_REMOVED = " (removed)"


class DeploymentRecord(Frozen):
    """Only a person's command raises the revision, so nothing else can undo a stop.

    Within a revision, each change of coordinator and each outcome of a plan takes the next term.
    """

    model: str
    id: str  # of the deployment
    revision: int
    author: str  # the id of the Mac at which the command was given
    term: int = 0
    coordinator: str  # a node id
    applied: DeploymentSpec | None = None  # the last that worked
    pending: DeploymentSpec | None = None  # asked for, and not yet running
    improvements: ImprovementPolicy = "offer"
    nodes: dict[str, str] = Field(default_factory=dict)  # the id behind each name in the plans

    @property
    def spec(self) -> DeploymentSpec | None:
        """None if the model is stopped."""
        return self.pending or self.applied

    @property
    def command(self) -> tuple[int, str]:
        return self.revision, self.author

    @property
    def order(self) -> tuple[int, str, int, str]:
        return *self.command, self.term, self.coordinator

    def revised(self, author: str, now_ms: int, **changes: Any) -> Self:
        """The time orders commands that were given on two sides of a partition."""
        command = {"revision": max(self.revision + 1, now_ms), "author": author, "term": 0}
        return self.model_copy(update=command | changes)

    def next_term(self, **changes: Any) -> Self:
        return self.model_copy(update={"term": self.term + 1} | changes)

    def with_names(self, names: Mapping[str, str]) -> Self:
        """The same record in today's names, given by id. No Mac inherits a removed one's layers."""

        def current(name: str, node_id: str) -> str:
            if node_id in names or name not in names.values():
                return names.get(node_id, name)
            return name[: MAX_NAME_CHARACTERS - len(_REMOVED)] + _REMOVED

        renames = {name: current(name, node_id) for name, node_id in self.nodes.items()}
        if all(old == new for old, new in renames.items()):
            return self
        specs = {
            field: spec.model_copy(update={"plan": spec.plan.renamed(renames)})
            for field, spec in (("applied", self.applied), ("pending", self.pending))
            if spec
        }
        nodes = {renames[name]: node_id for name, node_id in self.nodes.items()}
        return self.model_copy(update=specs | {"nodes": nodes})


def next_deployment_id(model: str, before: DeploymentRecord | None) -> str:
    """Two Macs that deploy a model at once choose the same id, so both commands find it."""
    if before and before.spec:
        return before.id
    return hashlib.sha256(f"{model}:{before and before.revision}".encode()).hexdigest()[:8]
