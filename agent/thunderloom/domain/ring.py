"""How a replica's stages sit on the ring of workers."""

from dataclasses import dataclass

from thunderloom.domain.plan import Replica, Stage


@dataclass(frozen=True)
class Ring:
    """Groups of adjacent ranks, and the stage that each runs on each lap (trip round the ring).

    The last group always runs the last stage, and its last node is the leader. So if the stages do
    not fill a whole number of laps, the first groups have no stage on the first lap.
    """

    groups: tuple[tuple[str, ...], ...]
    laps: tuple[tuple[Stage | None, ...], ...]

    @classmethod
    def of(cls, replica: Replica) -> "Ring | None":
        """None if the stages do not visit disjoint groups in one repeating order."""
        visits = [stage.nodes for stage in replica.stages]
        period = len(set(visits))
        if sum(map(len, set(visits))) != len(replica.nodes):
            return None
        if any(nodes != visits[index % period] for index, nodes in enumerate(visits)):
            return None
        padded = (None,) * (-len(visits) % period) + replica.stages
        laps = tuple(padded[start : start + period] for start in range(0, len(padded), period))
        return cls(groups=tuple(visits[-period:]), laps=laps)

    @property
    def nodes(self) -> tuple[str, ...]:
        return tuple(node for group in self.groups for node in group)

    @property
    def leader(self) -> str:
        return self.nodes[-1]

    @property
    def hops(self) -> tuple[tuple[str, str], ...]:
        """Each rank's incoming link, as (source, target). One node has none."""
        nodes = self.nodes
        return tuple((nodes[rank - 1], node) for rank, node in enumerate(nodes) if len(nodes) > 1)

    def group_of(self, node: str) -> tuple[str, ...]:
        return next(group for group in self.groups if node in group)

    def ranks_of(self, node: str) -> range:
        """The ranks of the node's group."""
        group = self.group_of(node)
        first = self.nodes.index(group[0])
        return range(first, first + len(group))

    def stages_of(self, node: str) -> tuple[Stage | None, ...]:
        """What the node runs on each lap."""
        position = self.groups.index(self.group_of(node))
        return tuple(lap[position] for lap in self.laps)
