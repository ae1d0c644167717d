"""The bytes that a rank receives in one of MLX's collectives, by source. MLX does not say."""

from typing import Literal, NamedTuple

from thunderloom.domain.transport import MESH_IN_PARTS_BYTES, TransportKind

Collective = Literal["reduce", "gather"]

_TCP_BOTH_WAYS_BYTES = 2 * 262_144  # for each rank; from here on the ring uses both directions


class Received(NamedTuple):
    left_bytes: int
    right_bytes: int  # in a mesh, as much comes from every rank that is no neighbour


def bytes_received(
    kind: TransportKind, collective: Collective, size: int, own_bytes: int
) -> Received:
    reduces = collective == "reduce"
    if kind == "jaccl-mesh":
        in_parts = reduces and size > 2 and own_bytes > MESH_IN_PARTS_BYTES
        from_each = 2 * own_bytes // size if in_parts else own_bytes
        return Received(from_each if size > 2 else 0, from_each)
    total = 2 * own_bytes * (size - 1) // size if reduces else own_bytes * (size - 1)
    bytes_per_rank = own_bytes // size if reduces else own_bytes
    both_ways = kind == "jaccl-ring" or bytes_per_rank >= _TCP_BOTH_WAYS_BYTES
    from_left = total // 2 if both_ways else 0
    return Received(from_left, total - from_left)
