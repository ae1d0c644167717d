"""Actions that need the user's consent: using a better plan, downloading, or freeing a Mac."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from PySide6.QtCore import QObject, Signal

from thunderloom.domain.deployment import Deployment, PlanOffer
from thunderloom.domain.node import REASONS_TO_FREE
from thunderloom.domain.plan import describe_plan
from thunderloom.models.catalogue import model_title
from thunderloom_app.state.agent import AgentState
from thunderloom_app.state.cluster.sharing import MacSharing
from thunderloom_app.state.deployments import DeploymentList


@dataclass(frozen=True)
class PendingOffer:
    reason: str
    effect: str
    action: str
    accept: Callable[[], object] = field(compare=False)
    is_blocking: bool = False  # a deployment waits for the answer


class Offers(QObject):
    """The pending offers. A declined offer stays hidden for as long as its reason lasts."""

    changed = Signal()

    def __init__(self, agent: AgentState, deployments: DeploymentList, sharing: MacSharing) -> None:
        super().__init__()
        self.pending: list[PendingOffer] = []
        self._agent = agent
        self._deployments = deployments
        self._sharing = sharing
        self._declined: set[PendingOffer] = set()
        for source in (deployments, sharing):
            source.changed.connect(self._refresh)

    def decline(self, offer: PendingOffer) -> None:
        self._declined.add(offer)
        self._refresh()

    def _refresh(self) -> None:
        current = list(self._gather())
        self._declined &= set(current)
        if (pending := [each for each in current if each not in self._declined]) != self.pending:
            self.pending = pending
            self.changed.emit()

    def _gather(self) -> Iterator[PendingOffer]:
        for deployment in self._deployments.all:
            if deployment.offer and deployment.model not in self._deployments.submitting:
                yield self._other_plan(deployment, deployment.offer)
        for name, node in self._sharing.macs.items():
            if node.reason_to_free and not node.settings.paused:
                yield PendingOffer(
                    REASONS_TO_FREE[node.reason_to_free].format(name),
                    "Its layers can move to the other Macs while replies continue.",
                    "Free This Mac" if node.this_mac else f"Free {name}",
                    partial(self._sharing.free, name),
                )

    def _other_plan(self, deployment: Deployment, offer: PlanOffer) -> PendingOffer:
        accept = partial(self._deployments.take_offer, deployment.model)
        title, plan = model_title(deployment.model), describe_plan(offer.plan)
        if deployment.state == "waiting":
            offline = ", ".join(node.name for node in self._agent.status.nodes if not node.online)
            waits = f"{title} waits for {offline}" if offline else f"{title} waits"
            effect = f"{waits}, unless you let it download the missing files and run with {plan}."
            return PendingOffer(offer.reason, effect, "Use the Internet", accept, is_blocking=True)
        effect = f"{title} would run with {plan}. Replies continue during the change."
        return PendingOffer(offer.reason, effect, "Use This Plan", accept)
