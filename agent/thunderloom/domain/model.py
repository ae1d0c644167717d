"""What the planner knows about a model: read from its config and weight headers, never loaded."""

import re
from typing import Literal

from thunderloom.domain.base import Frozen
from thunderloom.domain.tuning import Tuning

_SNAPSHOT = re.compile(r"/models--[^/]+?--([^/]+)/snapshots/[^/]+/?$")


class ModelSource(Frozen):
    """A Hub id or an absolute folder. A folder's revision is a hash of its files' metadata."""

    ref: str
    revision: str | None = None

    @property
    def short_revision(self) -> str:
        return (self.revision or "").rpartition("-")[2][:8]

    @property
    def is_folder(self) -> bool:
        return self.ref.startswith("/")

    @property
    def name(self) -> str:
        """The short name. For a Hugging Face cache snapshot it is the model's, not the hash."""
        cached = _SNAPSHOT.search(self.ref)
        return cached[1] if cached else self.ref.rstrip("/").rpartition("/")[2]


class Quantisation(Frozen):
    bits: int
    group_size: int
    mode: str = "affine"


class AttentionSpec(Frozen):
    query_heads: int = 1
    kv_heads: int = 1
    query_unit: int = 1  # the fewest query heads that fill whole quantisation groups
    shared_cache: bool = False  # MLA: every member of a tensor stage keeps the whole cache


class Experts(Frozen):
    """A layer's routed experts. Shared experts count as ordinary weights."""

    count: int
    per_token: int
    weight_bytes: int
    parameters: int

    def idle(self, amount: int) -> int:
        """The part of `amount` that belongs to the experts that a token does not use."""
        return amount * (self.count - self.per_token) // self.count


class SparseAttention(Frozen):
    """Sparse attention scores every token with a small index, and attends to the top `tokens`."""

    tokens: int
    heads: int
    head_size: int


PLAIN_LAYER_KERNELS = 17


class LayerWork(Frozen):
    """The compute cost of a layer, apart from reading its weights and its KV cache."""

    parameters: int = 0  # including every expert's, and no lookup table's
    lookup_bytes: int = 0  # tables of which a token reads only a few rows
    kernels: int = PLAIN_LAYER_KERNELS  # operations that run one after another
    head_width: int = 256  # of one head's key and value together
    latent_width: int = 0  # MLA: the width of the cached latent vector
    experts: Experts | None = None
    selection: SparseAttention | None = None


class LayerSpec(Frozen):
    """A layer's size as stored. A tensor stage shards query, KV and MLP, and copies the rest."""

    weight_bytes: int
    query_bytes: int = 0
    kv_bytes: int = 0
    mlp_bytes: int = 0
    mlp_units: int | None = None  # the pieces that the MLP can be cut into
    cache_bytes_per_token: int = 0
    index_bytes_per_token: int = 0  # of those, sparse attention's index, which is never sharded
    cache_window: int | None = None
    cache_group: int | None = None  # a quantisation group that divides every cached vector
    state_bytes: int = 0  # a recurrent layer's fixed state, per sequence
    ngram_state_bytes: int = 0  # of those, Qwen4's for its n-grams, which is never sharded
    attention: AttentionSpec | None = None  # its heads, where they differ from the model's
    work: LayerWork = LayerWork()

    @property
    def active_bytes(self) -> int:
        """The weights that one token reads."""
        experts = self.work.experts
        idle_bytes = experts.idle(experts.weight_bytes) if experts else 0
        return self.weight_bytes - self.work.lookup_bytes - idle_bytes

    @property
    def active_parameters(self) -> int:
        experts = self.work.experts
        return self.work.parameters - (experts.idle(experts.parameters) if experts else 0)


class SplitRules(Frozen):
    """How this checkpoint may be divided. A cut is named by the first layer after it."""

    forbidden_cuts: frozenset[int] = frozenset()
    cut_reason: str = ""  # a sentence; why those cuts are forbidden
    shares: Literal["any", "equal", "none"] = "none"
    equal_parts: int = 1  # with equal shares, the node count must divide this
    shares_reason: str = ""  # a sentence; why a checkpoint of a sharded family has no shares


class CacheCapabilities(Frozen):
    """What the architecture's KV cache supports, as tested by comparing logits."""

    batches: bool = False  # sequences of unequal length can be decoded together
    resumes: bool = False  # a sequence can resume from the prefix cache, and be rolled back
    quantises: bool = False  # keys and values can be kept in fewer bits


def cache_group(vector_size: int) -> int | None:
    """The KV cache's quantisation group size, or None if it cannot be quantised."""
    return next((group for group in (64, 32) if vector_size and vector_size % group == 0), None)


VisionFamily = Literal["smolvlm", "qwen", "gemma3", "gemma4"]


class VisionSpec(Frozen):
    """The vision tower, which each replica's leader runs unsplit, and what the layers do for it."""

    family: VisionFamily
    weight_bytes: int
    working_bytes: int  # while it encodes the largest picture
    is_two_way: bool = False  # a picture's tokens attend to each other in both directions
    deepstack_layers: int = 0  # this many first layers have further features added to their output
    rotary_sections: tuple[int, ...] = ()  # the frequencies for time, rows and columns


class DrafterSpec(Frozen):
    """What marks a drafter: it reads a model's hidden states, and so cannot run alone."""

    kind: Literal["mtp", "dflash"]
    family: str = ""  # the architectures that an MTP head is for
    is_embedded: bool = False  # its tensors are in the model's own files
    taps: tuple[int, ...] = ()  # the layers that DFlash reads; an MTP head reads the last
    target_layers: int | None = None  # how many layers DFlash expects its model to have
    tap_width: int  # the values that it reads for each token
    max_tokens: int  # that it drafts in one step


class ModelSpec(Frozen):
    source: ModelSource
    base: ModelSource | None = None  # the model that `source` runs on, if that is only an adapter
    fingerprint: str  # equal on two nodes only if they hold the same config and tensor layout
    on_disk: bool  # whether its files need no download
    architecture: str
    layers: tuple[LayerSpec, ...]
    embedding_bytes: int
    head_bytes: int  # the embedding again, if tied
    tied: bool = False
    other_bytes: int = 0  # text weights outside the layers, which any stage may need
    float32_growth: float = 1.0  # weight size when widened to float32, over the stored size
    hidden_size: int
    vocab_size: int
    max_context: int | None = None
    short_context: int | None = None  # a longer context uses LongRoPE's long factors throughout
    dtype: str
    quantisation: Quantisation | None = None
    has_experts: bool = False
    attention: AttentionSpec = AttentionSpec()
    splitting: SplitRules = SplitRules()
    caching: CacheCapabilities = CacheCapabilities()
    vision: VisionSpec | None = None  # None if it cannot see pictures
    draft: "ModelSpec | None" = None  # the draft model, which each replica's leader runs unsplit
    drafter: DrafterSpec | None = None  # set if this is a drafter, and not a model
    own_drafter: "ModelSpec | None" = None  # its MTP head, whether or not that is in use

    def drafted_for(self, tuning: Tuning, draft_model: "ModelSpec | None" = None) -> "ModelSpec":
        """With the draft model that these settings use. `draft_model` is the one that they name."""
        uses_own = tuning.speculation in ("auto", "mtp")
        return self.drafted_by(self.own_drafter if uses_own else draft_model)

    def drafted_by(self, draft: "ModelSpec | None") -> "ModelSpec":
        return self.model_copy(update={"draft": draft})

    @property
    def own_sources(self) -> tuple[ModelSource, ...]:
        """The revisions that decide its answers: its own, and its base's."""
        return (self.source, self.base) if self.base else (self.source,)

    @property
    def sources(self) -> tuple[ModelSource, ...]:
        """Every revision that its workers read: its own sources, and its draft model's."""
        return self.own_sources + (self.draft.sources if self.draft else ())

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def layer_count(self) -> int:
        return len(self.layers)

    @property
    def weight_bytes(self) -> int:
        ends = self.embedding_bytes + (0 if self.tied else self.head_bytes)
        return ends + self.other_bytes + sum(layer.weight_bytes for layer in self.layers)

    @property
    def parameters(self) -> int:
        ends = self.vocab_size * self.hidden_size * (1 if self.tied else 2)
        return ends + sum(layer.work.parameters for layer in self.layers)

    @property
    def active_bytes(self) -> int:
        """The weights that one token reads. Of the embedding it reads a single row."""
        return self.head_bytes + sum(layer.active_bytes for layer in self.layers)

    @property
    def active_parameters(self) -> int:
        head = self.vocab_size * self.hidden_size
        return head + sum(layer.active_parameters for layer in self.layers)
