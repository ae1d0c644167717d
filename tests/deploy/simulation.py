"""A cluster of the pure deployment rules, under random commands, crashes and partitions.

Reports arrive late, and each operation ends at a random moment. Run it with a number of histories:
`python -m tests.deploy.simulation 10000`.
"""

import random
import sys
from dataclasses import dataclass, field, replace

from thunderloom.deploy import agreement
from thunderloom.deploy import operations as op
from thunderloom.deploy.agreement import NodeView
from thunderloom.deploy.state import Settle, State, Succeeded, Unsuccessful, Wanted, step
from thunderloom.domain.deployment import DeploymentSpec, Workload
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.plan import Plan, Stage
from thunderloom.domain.problem import Problem
from thunderloom.domain.record import DeploymentRecord, next_deployment_id
from thunderloom.protocol.peer import ResolvedSpec

LOST = (Problem(code="unreachable", cause="A Mac is missing.", fix=""),)
MODEL = ModelSpec.model_construct(source="m", base=None)
LAYERS = 12


def plan_on(names):
    size = LAYERS // len(names)
    return Plan.of(*(Stage.on(n, i * size, (i + 1) * size - 1) for i, n in enumerate(names)))


@dataclass
class Mac:
    name: str
    record: DeploymentRecord | None = None  # on its disk
    is_up: bool = True
    side: int = 0
    state: State | None = None
    wanted: Wanted | None = None
    worker: tuple[str, str] | None = None  # its deployment and its coordinator
    reports: dict = field(default_factory=dict)
    is_witness: bool = False
    silent_s: float = 0.0


class Cluster:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.macs = {name: Mac(name) for name in "abcde"[: self.chance.randint(2, 5)]}
        self.least_macs = self.chance.randint(1, 2)  # on which the model fits
        self.now_s, self.last_asked, self.undone = 0, None, set()

    def run(self):
        accidents = self.apply, self.apply, self.stop, self.crash, self.restart, self.partition
        for _ in range(self.chance.randint(2, 14)):
            self.chance.choice(accidents)(self.chance.choice(list(self.macs.values())))
            self.tick(self.chance.choice((0, 0, 1, 2, 8)))
        for mac in self.macs.values():
            mac.side = 0
            self.restart(mac)
        self.tick(8)
        for _ in range(100):
            if not self.faults():
                break
            self.tick(1)
        self.tick(3)  # it must also stay so
        return self.faults()

    def faults(self):
        macs = self.macs.values()
        records = {mac.record and mac.record.order for mac in macs}
        coordinators = [mac for mac in macs if mac.state]
        workers = {mac.name: mac.worker for mac in macs if mac.worker}
        command, plan = self.last_asked or (None, None)
        record = self.macs["a"].record
        if len(records) > 1 or (record and record.command) != command:
            return f"the records are {records}, and the last command was {command}"
        if plan is None or (command in self.undone and not record.spec):
            return (coordinators or workers) and f"{workers} run, and nothing should"
        if len(coordinators) != 1 or coordinators[0].state.phase != "ready":
            return f"the coordinators are {[(mac.name, mac.state.phase) for mac in coordinators]}"
        (mac,) = coordinators
        if command not in self.undone and record.applied.plan != plan:
            return f"{record.applied.plan} is applied, and {plan} was asked for"
        expected = dict.fromkeys(mac.state.target.plan.nodes, (record.id, mac.name))
        return workers != expected and f"the workers are {workers}, and not {expected}"

    # What people and accidents do

    def apply(self, mac):
        reached = self.reached_by(mac)
        if len(reached) < self.least_macs:
            return
        names = self.chance.sample(reached, self.chance.randint(self.least_macs, len(reached)))
        before = mac.record
        stays = before and before.spec and before.coordinator in reached
        coordinator, key = (
            before.coordinator if stays else names[0],
            next_deployment_id("m", before),
        )
        fields = {"id": key, "model": "m", "coordinator": coordinator}
        spec = DeploymentSpec(epoch=self.now_s, plan=plan_on(names), workload=Workload(), **fields)
        nodes = {name: name for name in self.macs}
        blank = DeploymentRecord(revision=0, author="", **fields)
        self.command(mac, before or blank, spec.plan, pending=spec, nodes=nodes, **fields)
        self.put(self.macs[coordinator], mac.record)

    def stop(self, mac):
        if mac.is_up and mac.record and mac.record.spec:
            self.command(mac, mac.record, None, applied=None, pending=None)

    def crash(self, mac):
        self.macs[mac.name] = Mac(mac.name, mac.record, is_up=False, side=mac.side)

    def restart(self, mac):
        if not mac.is_up:
            mac.is_up = True
            self.follow(mac, phase="waiting", awaits_nodes=True)

    def partition(self, _):
        for mac in self.macs.values():
            mac.side = self.chance.randrange(2)

    def command(self, mac, record, plan, **changes):
        self.now_s += 1
        self.put(mac, record.revised(mac.name, self.now_s * 1000, **changes))
        self.last_asked = mac.record.command, plan

    # What each agent does

    def tick(self, count):
        for _ in range(count):
            self.now_s += 1
            for mac in self.chance.sample(list(self.macs.values()), len(self.macs)):
                if mac.is_up:
                    self.reconcile(mac)
                    for lane in ("work", "prefetch"):
                        if (work := mac.state and getattr(mac.state, lane)) and self.is_likely():
                            self.finish(mac, work)

    def reconcile(self, mac):
        reached = self.reached_by(mac)
        mac.reports = {
            name: self.view_of(self.macs[name])
            if name not in mac.reports or name == mac.name or self.is_likely()
            else mac.reports[name]
            for name in reached
        }
        self.put(mac, agreement.agree(mac.name, mac.reports))
        record = mac.record
        if not (record and record.spec) or record.coordinator in reached:
            mac.is_witness, mac.silent_s = bool(record and record.spec), 0
        elif mac.is_witness:
            self.put(mac, agreement.take_over(mac.name, record, reached, mac.silent_s))
            mac.silent_s += 1
        if mac.worker and mac.worker[1] not in reached:  # its lease expires
            mac.worker = None

    def put(self, mac, record, **initial):
        if record and (mac.record is None or record.order > mac.record.order):
            mac.record = record
        self.follow(mac, **initial)
        if mac.worker and not agreement.calls_for(mac.record, *mac.worker):
            mac.worker = None

    def follow(self, mac, **initial):
        record = mac.record
        spec = record.spec if record and record.coordinator == mac.name else None
        if mac.state and not (
            spec and mac.state.target.id == record.id and mac.state.phase != "failed"
        ):
            mac.state = mac.wanted = None
        if spec:
            mac.state = mac.state or replace(State(mac.name, spec, "changing"), **initial)
            wanted = Wanted(mac.name, record.applied, record.pending, "offer")
            if wanted != mac.wanted:
                mac.wanted = wanted
                self.dispatch(mac, wanted)

    def dispatch(self, mac, event):
        mac.state, actions = step(mac.state, event, self.now_s)
        for action in actions:
            if isinstance(action, Settle):
                if action.applied != mac.record.pending:
                    self.undone.add(mac.record.command)
                self.put(mac, mac.record.next_term(applied=action.applied, pending=None))

    def finish(self, mac, work):
        reached, outcome = self.reached_by(mac), Succeeded(work)
        match work:
            case op.Prefetch(spec) | op.Restore(spec):
                needs_all = isinstance(work, op.Prefetch) or work.awaits_nodes
                resolved = ResolvedSpec.model_construct(**spec.spec_fields, spec=MODEL)
                is_ok = not needs_all or set(spec.plan.nodes) <= set(reached)
                outcome = Succeeded(work, resolved) if is_ok else Unsuccessful(work, LOST)
            case op.Replan(last_good) if len(reached) >= self.least_macs:
                is_whole = set(last_good.plan.nodes) <= set(reached)
                plan = last_good.plan if is_whole else plan_on(reached[-self.least_macs :])
                outcome = Succeeded(work, last_good.model_copy(update={"plan": plan}))
            case op.Replan():
                outcome = Unsuccessful(work, LOST)
            case op.Start(resolved):
                self.end_workers(mac)
                worker, macs = (resolved.id, mac.name), [self.macs[n] for n in resolved.plan.nodes]
                for member in (member for member in macs if member.name in reached):
                    self.put(member, agreement.agree(member.name, self.views_from(member)))
                if all(m.name in reached and agreement.calls_for(m.record, *worker) for m in macs):
                    for member in macs:
                        member.worker = worker
                else:
                    outcome = Unsuccessful(work, LOST)
            case op.Supervise() if self.runs(mac):
                return
            case op.Supervise():
                outcome = Succeeded(work, op.Disturbed(LOST))
            case op.Wait():
                self.end_workers(mac)
            case op.HandOver(candidates) if candidates[0] in reached:
                self.end_workers(mac)
                record = mac.record.next_term(coordinator=candidates[0])
                self.put(self.macs[candidates[0]], record, last_good=work.last_good)
                self.put(mac, record)
            case op.HandOver():
                outcome = Unsuccessful(work, LOST)
        if mac.state:
            self.dispatch(mac, outcome)

    def end_workers(self, coordinator):
        for mac in map(self.macs.get, self.reached_by(coordinator)):
            if mac.worker and mac.worker[1] == coordinator.name:
                mac.worker = None

    def runs(self, mac):
        state, reached = mac.state, self.reached_by(mac)
        worker, names = (state.target.id, mac.name), state.last_good.plan.nodes
        return all(name in reached and self.macs[name].worker == worker for name in names)

    def reached_by(self, mac):
        return [m.name for m in self.macs.values() if mac.is_up and m.is_up and m.side == mac.side]

    def view_of(self, mac):
        return NodeView(mac.record, bool(mac.state and isinstance(mac.state.work, op.Supervise)))

    def views_from(self, mac):
        return {name: self.view_of(self.macs[name]) for name in self.reached_by(mac)}

    def is_likely(self):
        return self.chance.random() < 0.7


def failures(seeds):
    return ((seed, fault) for seed in seeds if (fault := Cluster(seed).run()))


if __name__ == "__main__":
    histories = int(sys.argv[1])
    found = list(failures(range(histories)))
    print(*found[:10], f"{histories - len(found)} of {histories} histories end well.", sep="\n")
    sys.exit(bool(found))
