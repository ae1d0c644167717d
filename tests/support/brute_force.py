"""Small random clusters, and an exhaustive search that uses only validation and the predictor."""

import random
from itertools import combinations, pairwise, permutations, product

from tests.support.specs import make_node, make_spec
from thunderloom.domain.deployment import Workload
from thunderloom.domain.model import CacheCapabilities, SplitRules
from thunderloom.domain.node import Link, NodeSettings
from thunderloom.domain.plan import Plan, Replica
from thunderloom.domain.speed import NodeSpeed
from thunderloom.domain.status import Status
from thunderloom.domain.tuning import Tuning
from thunderloom.domain.units import GB, MB
from thunderloom.planner.prediction import Predictor
from thunderloom.planner.search import assess
from thunderloom.planner.search.query import PlacementQuery
from thunderloom.planner.search.stage_groups import StageGroup, group_choices


def random_query(seed, goal, node_count=3, layer_count=5):
    chance = random.Random(f"{seed} {goal}")
    kinds = [
        make_spec(1, size).layers[0].model_copy(update={"cache_bytes_per_token": 64 << 10})
        for size in (GB, chance.choice([GB // 4, GB, 2 * GB]))
    ]
    splitting = SplitRules(
        forbidden_cuts={cut for cut in range(1, layer_count) if chance.random() < 0.15},
        shares=chance.choice(["any", "any", "equal", "none"]),
        equal_parts=2,
    )
    spec = make_spec(
        max_context=8192,
        tied=chance.random() < 0.5,
        splitting=splitting,
        caching=CacheCapabilities(batches=chance.random() < 0.8),
        draft=make_spec(2, 64 * MB, head_bytes=0) if chance.random() < 0.2 else None,
    ).model_copy(update={"layers": tuple(chance.choices(kinds, k=layer_count))})
    names = "abcdefgh"[:node_count]
    nodes = [_random_node(chance, name, layer_count, name == "a") for name in names]
    links = [_random_link(chance, *ends) for ends in permutations(names, 2)]
    status = Status(nodes=nodes, links=[link for link in links if chance.random() < 0.9])
    tuning = Tuning(schedule=chance.choice(["zero-bubble", "fill-drain"]))
    workload = Workload(context_tokens=2048, concurrency=chance.choice([1, 3]), tuning=tuning)
    usable = [node.name for node in nodes if node.role != "never"]
    pinned = chance.sample(range(layer_count), chance.choice([0, 0, 1, 2]))
    pins = {layer: chance.choice(usable) for layer in pinned}
    return PlacementQuery(spec, status, workload, goal, pins, None)


def best_by_brute_force(query):
    """The best plan among those with the fewest if-needed nodes. None if no linked plan fits."""
    spec, status, workload = query.spec, query.status, query.workload
    predictor = Predictor(spec, status, workload)

    def judged(plans):
        options = (assess(spec, status, workload, plan, predictor) for plan in plans)
        return [option for option in options if option.fits and option.prediction]

    plans = (Plan(replicas=[replica]) for replica in _every_replica(query, predictor))
    singles = judged(plan for plan in plans if _holds_all_pins_or_none(query, plan))
    # Replicas share nothing, so only the best on each set of nodes can be part of the best plan.
    rising = sorted(singles, key=lambda option: option.score(query.goal))
    best_on = {frozenset(option.plan.nodes): option.plan.replicas[0] for option in rising}
    copies = judged(
        Plan(replicas=[best_on[nodes] for nodes in sets])
        for count in range(2, len(status.nodes) + 1)
        for sets in combinations(best_on, count)
        if sum(map(len, sets)) == len(frozenset.union(*sets))
    )
    allowed = (option for option in singles + copies if query.keeps_pins(option.plan))
    return max(allowed, key=lambda option: rank(query, option), default=None)


def rank(query, option):
    roles = [query.status.node(n).role for n in option.plan.nodes if n not in query.pinned]
    context = option.longest_context if query.goal == "context" else 0
    return -roles.count("if-needed"), context, option.tokens_per_second(query.goal)


def _holds_all_pins_or_none(query, plan):
    return query.keeps_pins(plan) or set(plan.nodes).isdisjoint(query.pinned)


def _every_replica(query, predictor):
    count, names = query.spec.layer_count, query.nodes
    single_node_ms = {
        n: predictor.stage_ms(StageGroup.equal((n,)).stage(0, count - 1)) for n in names
    }
    for ring in (ring for n in range(len(names)) for ring in permutations(names, n + 1)):
        for boundaries in (
            s for n in range(len(ring)) for s in combinations(range(1, len(ring)), n)
        ):
            groups = [ring[start:stop] for start, stop in pairwise([0, *boundaries, len(ring)])]
            choices = (
                set(group_choices(query, g, g is groups[-1], single_node_ms)) for g in groups
            )
            for stage_groups, cuts in product(
                product(*choices), combinations(range(1, count), len(boundaries))
            ):
                ranges = zip(stage_groups, pairwise([0, *cuts, count]), strict=True)
                yield Replica(stages=[group.stage(a, b - 1) for group, (a, b) in ranges])


def _random_node(chance, name, layer_count, is_usable):
    rate = chance.choice([100e9, 400e9, 400e9, 800e9])
    speed = NodeSpeed(
        weight_bytes_per_s=rate, cache_bytes_per_s=rate, flops_per_s=rate * 30, layer_ms=0.1
    )
    role = chance.choice(["dedicated"] * 6 + ["if-needed"] * 2 + ["never"] * (not is_usable))
    size_gb = chance.uniform(2, 2.4 * layer_count)
    return make_node(name, size_gb, speeds={"f": speed}, settings=NodeSettings(role=role))


def _random_link(chance, source, target):
    rtt_ms, rate = chance.choice([(0.03, 6e9), (0.03, 6e9), (0.5, 1e8), (10, 5e6)])
    ends = {"source": source, "target": target, "interface": None, "address": ""}
    return Link(**ends, kind="other", rtt_ms=rtt_ms, capacity_bytes_per_s=rate)
