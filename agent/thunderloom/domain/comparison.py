"""The measured effect of each kind of compression on one deployment, over a fixed passage."""

from typing import get_args

from thunderloom.domain.base import Frozen
from thunderloom.domain.problem import Problem
from thunderloom.domain.tuning import Compression, CompressionKind

NO_STAGE_LINKS = Problem(
    code="plan",
    cause="This plan has no link between stages, so there is nothing to compress.",
    fix="Split the layers over two Macs or more to measure compression.",
)


class CompressionEffect(Frozen):
    """One compression compared with none, over every position of the passage."""

    compression: Compression
    link_bytes_per_token: float  # on all links, including headers and all-reduces
    saved: float  # as a fraction of the uncompressed bytes
    kl_divergence: float | None  # mean, in nats; None if the logits were no longer finite
    top1_agreement: float  # the fraction of positions whose top token is unchanged


def compressions_to_compare(own: Compression) -> tuple[Compression, ...]:
    """One compression of each kind: the deployment's own, and the others at their defaults."""
    kinds = (kind for kind in get_args(CompressionKind) if kind != "none")
    return tuple(own if kind == own.kind else Compression(kind=kind) for kind in kinds)
