"""The slow work that a deployment's state can call for. `runner.py` does it."""

from dataclasses import dataclass

from thunderloom.deploy.restart_policy import RestartPolicy, StartOptions
from thunderloom.domain.deployment import DeploymentSpec
from thunderloom.domain.plan import Plan
from thunderloom.domain.problem import Problem
from thunderloom.protocol.peer import ResolvedSpec


@dataclass(frozen=True)
class Prefetch:
    """Describe the model, and fetch a new plan's files. Gives the resolved spec."""

    spec: DeploymentSpec


@dataclass(frozen=True)
class Restore:
    """Describe a model that has run, but not under this coordinator. Gives the resolved spec."""

    spec: DeploymentSpec
    awaits_nodes: bool  # fail while a Mac of the plan is missing, and only offer another plan


@dataclass(frozen=True)
class Replan:
    """Back off, and find a plan for the Macs that answer. Gives the resolved spec."""

    last_good: ResolvedSpec
    applied_plan: Plan
    restarts: RestartPolicy


@dataclass(frozen=True)
class Fetch:
    """Fetch the files from other Macs. Gives a newer revision, if only that is left."""

    resolved: ResolvedSpec


@dataclass(frozen=True)
class Start:
    """Make the workers run this spec."""

    resolved: ResolvedSpec
    options: StartOptions
    is_change: bool = False  # rather than a recovery


@dataclass(frozen=True)
class Supervise:
    """Watch the workers. Gives `Disturbed`, or a better spec that should be used now."""


@dataclass(frozen=True)
class Disturbed:
    problems: tuple[Problem, ...]  # none if a Mac only wants to be freed


@dataclass(frozen=True)
class Wait:
    """End the workers, and wait for the cluster to change."""

    last_good: ResolvedSpec | None


@dataclass(frozen=True)
class HandOver:
    """End the workers, and give the next term to the best of these Macs."""

    candidates: tuple[str, ...]
    resolved: ResolvedSpec
    last_good: ResolvedSpec | None
    is_change: bool


Operation = Prefetch | Restore | Replan | Fetch | Start | Supervise | Wait | HandOver
