"""One deployment on its coordinator, as a pure state machine.

`step` takes the state and an event, and gives the next state and some actions. The state also names
the work that should be under way: `work`, which keeps the model serving, and `prefetch`, which
readies a change beside it. The controller runs those, and feeds back their outcomes.
"""

from dataclasses import dataclass, replace

from thunderloom.deploy.operations import (
    Disturbed,
    Fetch,
    HandOver,
    Operation,
    Prefetch,
    Replan,
    Restore,
    Start,
    Supervise,
    Wait,
)
from thunderloom.deploy.restart_policy import RestartPolicy, StartOptions
from thunderloom.domain.activity import Level
from thunderloom.domain.deployment import (
    DeploymentSpec,
    DeploymentState,
    ImprovementPolicy,
    PlanOffer,
)
from thunderloom.domain.problem import Problem
from thunderloom.protocol.peer import ResolvedSpec
from thunderloom.protocol.worker import Failed


@dataclass(frozen=True)
class State:
    here: str  # this Mac's name
    target: DeploymentSpec  # what is running, or is being started
    phase: DeploymentState = "loading"
    awaits_nodes: bool = False  # this agent has restarted, and the other Macs may be doing so
    applied: DeploymentSpec | None = None  # as in the record
    pending: DeploymentSpec | None = None
    last_good: ResolvedSpec | None = None  # what last ran, which may differ from `applied`
    problems: tuple[Problem, ...] = ()
    rollback_problems: tuple[Problem, ...] = ()  # why the last change was undone
    offer: PlanOffer | None = None
    restarts: RestartPolicy = RestartPolicy()  # noqa: RUF009
    work: Operation | None = None
    prefetch: Prefetch | None = None


# Events


@dataclass(frozen=True)
class Wanted:
    """The model's record is new to this coordinator, or has changed."""

    here: str
    applied: DeploymentSpec | None
    pending: DeploymentSpec | None
    improvements: ImprovementPolicy


@dataclass(frozen=True)
class Succeeded:
    operation: Operation
    result: ResolvedSpec | Disturbed | None = None


@dataclass(frozen=True)
class Unsuccessful:
    operation: Operation
    problems: tuple[Problem, ...]
    offer: PlanOffer | None = None
    is_serving: bool = False  # another replica still answers


@dataclass(frozen=True)
class Faulted:
    fault: Failed
    finished_requests: int


@dataclass(frozen=True)
class Offered:
    offer: PlanOffer | None


Event = Wanted | Succeeded | Unsuccessful | Faulted | Offered


# Actions


@dataclass(frozen=True)
class Note:
    """Add an event to the journal."""

    title: str
    problem: Problem | None = None
    level: Level = "info"


@dataclass(frozen=True)
class Settle:
    """Record that nothing is pending. With no `applied`, the deployment has failed for good."""

    applied: DeploymentSpec | None


Action = Note | Settle
Step = tuple[State, list[Action]]


def step(state: State, event: Event, now_s: float) -> Step:
    if state.phase == "failed":
        return state, []
    match event:
        case Wanted():
            return _wanted(state, event), []
        case Faulted(fault, finished):
            title = "Mac lost" if fault.problem.code == "unreachable" else "Fault"
            restarts = state.restarts.after(fault, now_s, finished)
            return replace(state, restarts=restarts), [Note(title, fault.problem, "error")]
        case Offered(offer):
            return replace(state, offer=offer), []
        case _ if event.operation is not state.work and event.operation is not state.prefetch:
            return state, []  # it was superseded
        case Succeeded():
            return _succeeded(state, event)
        case Unsuccessful():
            return _unsuccessful(state, event)


def _wanted(state: State, wanted: Wanted) -> State:
    target = state.target.model_copy(update={"improvements": wanted.improvements})
    is_new = wanted.pending is not None and wanted.pending != state.pending
    if state.last_good and state.applied and wanted.applied and not wanted.pending:
        was_renamed = wanted.applied.plan.nodes != state.applied.plan.nodes
        last_good = state.last_good.model_copy(update={"plan": wanted.applied.plan})
        state = replace(state, last_good=last_good) if was_renamed else state
    was_dropped = state.pending is not None and wanted.pending is None  # by a rival's later command
    applied = wanted.applied or state.applied  # the command's Mac may not have seen it run
    state = replace(state, here=wanted.here, target=target, applied=applied, pending=wanted.pending)
    if is_new and wanted.pending:
        return _change(replace(state, restarts=RestartPolicy()), wanted.pending)
    if was_dropped or not (state.work or state.prefetch):
        state = replace(state, prefetch=None)
        return _recover(
            state, "recovering" if state.phase == "ready" else state.phase, state.problems
        )
    return state


def _change(state: State, spec: DeploymentSpec) -> State:
    """Files can take hours to fetch, so a running plan is kept serving meanwhile."""
    is_stale = isinstance(state.work, Wait | Restore | HandOver) or _is_change(state.work)
    state = _enter(_aim(state, spec), "changing" if state.applied else "loading")
    work = None if is_stale else state.work
    return replace(state, work=work, prefetch=Prefetch(state.target), rollback_problems=())


def _succeeded(state: State, event: Succeeded) -> Step:
    match event.operation, event.result:
        case Prefetch(), ResolvedSpec() as resolved:
            is_aimed = resolved.epoch == state.target.epoch  # unless a recovery came between
            earlier = state.target.model_copy(update={"epoch": state.target.epoch - is_aimed})
            state, resolved = _aim_resolved(replace(state, prefetch=None, target=earlier), resolved)
            state = _enter(state, "changing" if state.applied else "loading")
            options = StartOptions(internet=not resolved.on_demand)
            return _start(state, Start(resolved, options, is_change=True)), []
        case Restore(), ResolvedSpec() as resolved:
            problems = () if state.phase == "waiting" else state.problems
            return _recover(replace(state, last_good=resolved), "recovering", problems), []
        case Replan(), ResolvedSpec() as resolved:
            state, resolved = _aim_resolved(state, resolved)
            if state.phase == "waiting" and not state.restarts.is_crash_looping:
                state = _enter(state, "recovering")
            return replace(state, work=Fetch(resolved)), []
        case Fetch(), ResolvedSpec() as newer:  # the old revision's files are gone
            return _recover(replace(state, last_good=newer), state.phase, state.problems), []
        case Fetch(resolved), _:
            return _start(state, Start(resolved, state.restarts.start_options)), []
        case Start() as start, _:
            return _started(state, start)
        case Supervise(), Disturbed(problems):
            state = replace(state, rollback_problems=())
            return _recover(state, "recovering" if problems else "changing", problems), []
        case Supervise(), ResolvedSpec() as better if not state.prefetch:
            return _change(replace(state, work=Supervise()), better), []
        case Supervise(), _:
            return replace(state, work=Supervise()), []
        case Wait(), _:
            return _recover(state, state.phase, state.problems, keeps_offer=True), []
    return replace(state, work=None), []  # handed over


def _start(state: State, start: Start) -> State:
    """A Mac that holds no layers does not coordinate, so that it is free to leave."""
    plan = start.resolved.plan
    if state.here in plan.nodes:
        return replace(state, work=start)
    is_persons = start.is_change and state.pending is not None
    last_good = state.last_good if is_persons else start.resolved
    return replace(state, work=HandOver(plan.nodes, start.resolved, last_good, start.is_change))


def _started(state: State, start: Start) -> Step:
    before, after = state.last_good, start.resolved
    state = replace(state, last_good=after, work=Supervise())
    if not start.is_change:
        note = Note("Recovered" if state.phase == "recovering" else "Running again")
        phase: DeploymentState = "changing" if state.prefetch else "ready"
        return _enter(state, phase, state.rollback_problems), [note]
    is_same = before is None or before.spec.own_sources == after.spec.own_sources
    title = "Plan changed" if is_same else "New revision loaded"
    actions: list[Action] = [Note(title if state.applied else "Model ready")]
    if state.pending:
        state = replace(state, applied=state.pending, pending=None)
        actions.append(Settle(state.applied))
    return _enter(state, "ready"), actions


def _unsuccessful(state: State, event: Unsuccessful) -> Step:
    operation, problems = event.operation, event.problems
    if isinstance(operation, Prefetch) or _is_change(operation):
        return _roll_back(replace(state, prefetch=None), problems)
    if not isinstance(operation, Start):
        state, actions = _enter_waiting(state, problems)
        return replace(state, work=Wait(state.last_good), offer=event.offer), actions
    actions = []
    if state.restarts.is_crash_looping and not event.is_serving:
        state, actions = _enter_waiting(state, problems)
    return _recover(state, state.phase, state.problems), actions


def _roll_back(state: State, problems: tuple[Problem, ...]) -> Step:
    pending, state = state.pending, replace(state, pending=None)
    if state.applied:
        actions: list[Action] = [Note("Change undone", problems[0], "error")]
        actions += [Settle(state.applied)] * (pending is not None)
        return _recover(replace(state, rollback_problems=problems), "changing", ()), actions
    if problems[0].code == "busy":  # such as a Mac that must restart after an update
        return _recover(replace(state, applied=pending), "changing", ()), [Settle(pending)]
    failed = _enter(replace(state, work=None), "failed", problems)
    return failed, [Note("Failed", problems[0], "error"), Settle(None)]


def _recover(
    state: State, phase: DeploymentState, problems: tuple[Problem, ...], keeps_offer: bool = False
) -> State:
    assert state.applied, "a deployment that has never run fails instead"
    if state.last_good is None:
        work: Operation = Restore(state.applied, state.awaits_nodes)
    else:
        work = Replan(state.last_good, state.applied.plan, state.restarts)
    offer = state.offer if keeps_offer else None
    return replace(_enter(state, phase, problems), work=work, offer=offer)


def _enter_waiting(state: State, problems: tuple[Problem, ...]) -> Step:
    if state.prefetch:  # the change may yet succeed
        return state, []
    is_news = (state.phase, state.problems[:1]) != ("waiting", problems[:1])
    return _enter(state, "waiting", problems), [Note("Waiting", problems[0], "warning")] * is_news


def _enter(state: State, phase: DeploymentState, problems: tuple[Problem, ...] = ()) -> State:
    return replace(state, phase=phase, problems=problems, offer=None)


def _aim(state: State, spec: DeploymentSpec) -> State:
    """Make this spec the target, with the next epoch and this Mac as its coordinator."""
    epoch, improvements = max(spec.epoch, state.target.epoch + 1), state.target.improvements
    update = {"epoch": epoch, "coordinator": state.here, "improvements": improvements}
    return replace(state, target=spec.model_copy(update=update))


def _aim_resolved(state: State, resolved: ResolvedSpec) -> tuple[State, ResolvedSpec]:
    state = _aim(state, resolved)
    assert isinstance(state.target, ResolvedSpec)
    return state, state.target


def _is_change(operation: Operation | None) -> bool:
    return isinstance(operation, Start | HandOver) and operation.is_change
