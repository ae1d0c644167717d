"""The one definition of each figure that the plots, `status`, the exports and Compare show."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import median

from thunderloom.domain.metrics import LinkBytes, NodeTiming, StepSample, TokenTime
from thunderloom.domain.plan import Replica
from thunderloom.domain.units import format_bytes

Pair = tuple[str, str]  # the two ends of a link, in alphabetical order

TIMING_PARTS = ("compute_ms", "transfer_ms", "wait_ms", "all_reduce_ms", "peer_wait_ms")
_NOTABLY_SLOWER = 1.5  # per layer; a smaller ratio may be only the last stage's output head
_NOTABLE_WAIT = 0.1  # of a token


def pair_of(one: str, other: str) -> Pair:
    return (one, other) if one <= other else (other, one)


def decode_rate(token_latencies_ms: Iterable[float]) -> float:
    """One request's tokens a second. The median leaves out stalls."""
    return 1000 / median(token_latencies_ms)


def token_time(samples: Sequence[StepSample]) -> TokenTime:
    """Summarise decode steps of one replica. A step that gave n tokens counts n times."""
    tokens = sum(sample.yielded for sample in samples)
    sent: Counter[tuple[str, str]] = Counter()
    spent_ms: dict[tuple[str, str], float] = defaultdict(float)
    for link in (link for sample in samples for link in sample.links):
        sent[link.source, link.target] += link.bytes
        spent_ms[link.source, link.target] += link.ms
    return TokenTime(
        median_ms=median(s.latency_ms / s.yielded for s in samples for _ in range(s.yielded)),
        mean_ms=sum(sample.latency_ms for sample in samples) / tokens,
        nodes=tuple(
            NodeTiming(
                node=own[0].node,
                **{part: sum(getattr(t, part) for t in own) / tokens for part in TIMING_PARTS},
            )
            for own in zip(*(sample.nodes for sample in samples), strict=True)
        ),
        links=tuple(
            LinkBytes(source=a, target=b, bytes=round(sent[a, b] / tokens), ms=ms / tokens)
            for (a, b), ms in spent_ms.items()
        ),
    )


def compute_shares(time: TokenTime) -> dict[str, float]:
    """The fraction of each token's time in which each node computes."""
    return {own.node: min(1.0, own.compute_ms / time.mean_ms) for own in time.nodes}


def link_shares(time: TokenTime) -> dict[Pair, float]:
    """The fraction of each token's time that is spent on each link, in either direction."""
    shares: dict[Pair, float] = defaultdict(float)
    for link in time.links:
        shares[pair_of(link.source, link.target)] += link.ms / time.mean_ms
    return {pair: min(1.0, share) for pair, share in shares.items()}


def describe_token_time(time: TokenTime) -> list[str]:
    """A phrase for the decode speed, for each node and for each link."""
    phrases = [f"{time.median_ms:,.1f} ms, or {decode_rate([time.median_ms]):,.1f} tokens/s"]
    phrases += [f"{node} computes {share:.0%}" for node, share in compute_shares(time).items()]
    for pair, share in link_shares(time).items():
        size = sum(link.bytes for link in time.links if pair_of(link.source, link.target) == pair)
        phrases.append(f"link {' ↔ '.join(pair)} {share:.0%}, {format_bytes(size)}")
    return phrases


def time_elsewhere(requests: int, has_draft_model: bool) -> str:
    """What takes the part of a token's time that no stage or link accounts for."""
    if requests > 1:
        return "Other requests take"
    return "The draft model takes" if has_draft_model else "Scheduling takes"


def bottleneck(time: TokenTime, replica: Replica, elsewhere: str) -> str:
    """A sentence on what takes most of each token. `elsewhere` is from `time_elsewhere`."""
    computing, links = compute_shares(time), link_shares(time)
    slowest = max(computing, key=computing.__getitem__)
    timings = {own.node: own for own in time.nodes}
    enders = {stage.nodes[-1] for stage in replica.stages} & timings.keys()
    timed_ms = sum(timings[node].stage_ms for node in enders)
    rest = 1 - (timed_ms + sum(own.transfer_ms for own in time.nodes)) / time.mean_ms
    if rest > max(computing[slowest], sum(links.values())):
        return f"{elsewhere} {rest:.0%} of each token."
    if sum(links.values()) > computing[slowest]:
        one, other = pair = max(links, key=links.__getitem__)
        if links[pair] > computing[slowest]:
            return f"The link between {one} and {other} takes {links[pair]:.0%} of each token."
        return f"The links take {min(1, sum(links.values())):.0%} of each token, more than any Mac."
    sentence = f"{slowest} computes for {computing[slowest]:.0%} of each token"
    return sentence + _compared(slowest, time, replica) + "."


def _compared(slowest: str, time: TokenTime, replica: Replica) -> str:
    group = next(stage.nodes for stage in replica.stages if slowest in stage.nodes)
    if partners := [own for own in time.nodes if own.node in group and own.node != slowest]:
        idlest = max(partners, key=lambda own: own.peer_wait_ms)
        share = idlest.peer_wait_ms / time.mean_ms
        return f", and {idlest.node} waits for {share:.0%}" if share >= _NOTABLE_WAIT else ""
    layers: Counter[tuple[str, ...]] = Counter()
    for stage in replica.stages:
        layers[stage.nodes] += len(stage.layers)
    per_layer = {
        own.node: own.compute_ms / layers[own.node,]
        for own in time.nodes
        if layers[own.node,] and own.compute_ms
    }
    fastest = min(per_layer, key=per_layer.__getitem__, default=slowest)
    if fastest == slowest or (ratio := per_layer[slowest] / per_layer[fastest]) < _NOTABLY_SLOWER:
        return ""
    head = ", including the output head" if slowest == replica.leader else ""
    return f"{head}; {fastest} is {ratio:.1f}× as fast per layer"
