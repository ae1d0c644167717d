"""How fast a node computes, and how fast a plan is expected to be."""

from typing import Annotated, Literal

from pydantic import Field

from thunderloom.domain.base import Frozen

Goal = Literal["reply", "throughput", "context"]  # fastest reply, most throughput, longest context

Basis = Literal["presets", "profiles", "running", "measured"]
_Rate = Annotated[float, Field(gt=0)]


class NodeSpeed(Frozen):
    """The rates that a node achieves, from a profile or from its chip's preset."""

    weight_bytes_per_s: _Rate  # in a one-token step, counting the weights as they are stored
    cache_bytes_per_s: _Rate  # likewise, for attention over the KV cache
    flops_per_s: _Rate  # in prefill
    layer_ms: Annotated[float, Field(ge=0)]  # the fixed overhead per layer and step
    # The slowdown from a second node on the same machine.
    crowding: Annotated[float, Field(ge=1)] = 1.0


class DraftedSpeed(Frozen):
    decode_tokens_per_second: float
    acceptance: float  # of a draft token whose predecessors were accepted
    is_measured: bool  # or else the acceptance is assumed

    @property
    def condition(self) -> str:
        share = f"{self.acceptance:.0%} of drafts"
        return f"with {share} accepted, as now" if self.is_measured else f"if {share} are accepted"


class Prediction(Frozen):
    """Predicted speeds. All but the throughput are for one request on an idle deployment."""

    first_token_ms: float
    prefill_tokens_per_second: float
    decode_tokens_per_second: float
    # With MLX's fast synchronisation, as some users report it. None unless the plan has all-reduces
    # that were not measured.
    hopeful_decode_tokens_per_second: float | None = None
    drafted: DraftedSpeed | None = None  # with an MTP head or DFlash, if that is expected to pay
    throughput_tokens_per_second: float  # of all the streams that the workload allows
    # The weakest source among its inputs. Running: other plans' timings. Measured: this plan's.
    basis: Basis
