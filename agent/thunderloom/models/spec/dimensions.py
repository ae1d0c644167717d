"""A model's dimensions, under the many names that config.json files give them."""

from collections.abc import Mapping
from typing import Any

from thunderloom.models.spec.rotary import rotary_context_limit

# MLA architectures that cache full keys and values, as ordinary attention does.
_EXPANDS_LATENT = frozenset({"deepseek_v2", "minicpm3", "youtu_llm"})


class ModelDims:
    """Reads dimensions from a config, including its nested `text_config`."""

    def __init__(self, architecture: str, config: Mapping[str, Any]) -> None:
        self.architecture = architecture
        nested = {**config.get("attn_config", {}), **(config.get("text_config") or {})}
        self.settings: Mapping[str, Any] = {**config, **nested}

    def number(self, *names: str) -> int:
        """The first of these settings that is a positive whole number, or 0."""
        for name in names:
            value = self.settings.get(name)
            if isinstance(value, str) and value.isdigit():
                raise ValueError(f"{name} is in quotes, and should be a number")
            if (
                isinstance(value, int | float)
                and value is not True
                and value > 0
                and value % 1 == 0
            ):
                return int(value)
        return 0

    @property
    def layers(self) -> int:
        """The number of layers, or 0 if the config does not say."""
        if self.architecture == "nemotron_h":
            lists = ("hybrid_override_pattern", "layers_block_type", "layer_types")
            return len(next(filter(None, map(self.settings.get, lists)), ()))
        if self.architecture.startswith("longcat"):  # its `num_hidden_layers` counts half layers
            return self.number("num_layers")
        return self.number(
            "num_hidden_layers", "n_layer", "n_layers", "num_layers", "num_transformer_layers"
        )

    @property
    def kv_shared_layers(self) -> int:
        """How many of the last layers read an earlier layer's KV cache and keep none."""
        return self.number("num_kv_shared_layers", "num_kv_reuse_layers")

    @property
    def passes(self) -> int:
        """How many times a token goes through all the layers: more than 1 in a looped model."""
        if weights := self.settings.get("loop_loss_weights"):
            return len(weights) + 1
        return self.number("num_loops") or 1

    @property
    def hidden_size(self) -> int:
        return self.number("hidden_size", "n_embd", "d_model", "model_dim", "hidden_dim")

    @property
    def vocab_size(self) -> int:
        return self.number("vocab_size", "num_vocab")

    @property
    def max_context(self) -> int | None:
        return min(
            filter(None, (self._stated_context, rotary_context_limit(self.settings))), default=None
        )

    @property
    def _stated_context(self) -> int:
        longest = self.number("max_position_embeddings", "n_positions", "max_seq_len", "n_ctx")
        scaling = self.settings.get("rope_scaling") or {}
        if scaling.get("rope_type", scaling.get("type")) == "llama3":  # its factor is no length
            return longest
        original = scaling.get("original_max_position_embeddings") or 0
        return max(longest, int(original * (scaling.get("factor") or 1)))

    @property
    def tied(self) -> bool:
        return bool(self.settings.get("tie_word_embeddings"))

    @property
    def layers_read_embedding(self) -> bool:
        """Whether every stage needs the embedding, and not only the first."""
        return self.architecture == "talkie" or bool(self.number("hidden_size_per_layer_input"))

    @property
    def query_heads(self) -> int:
        return self.number("num_attention_heads", "n_head", "n_heads", "num_heads") or 1

    @property
    def kv_heads(self) -> int:
        named = self.number("num_key_value_heads", "n_kv_heads", "kv_n_heads", "num_kv_heads")
        if self.architecture == "gpt_bigcode" and self.settings.get("multi_query", True):
            return named or 1
        return named or self.number("num_attention_groups") or self.query_heads

    @property
    def head_size(self) -> int:
        named = self.number("head_dim", "hidden_size_per_head")
        return named or max(1, self.hidden_size // self.query_heads)

    @property
    def value_size(self) -> int:
        return self.number("v_head_dim") or self.head_size

    @property
    def latent_size(self) -> int:
        """What multi-head latent attention (MLA) caches for a token, or 0 without it."""
        rank = self.number("kv_lora_rank")
        cached = rank and self.architecture not in _EXPANDS_LATENT
        return rank + self.number("qk_rope_head_dim") if cached else 0

    @property
    def experts_per_token(self) -> int:
        """0 if the config does not say."""
        names = ("num_experts_per_tok", "num_experts_per_token", "experts_per_token")
        return self.number(*names, "moe_top_k", "moe_topk", "moe_k", "top_k_experts")

    def layer_type(self, layer: int) -> str:
        kinds = self.settings.get("layer_types") or ()
        return str(kinds[layer]) if layer < len(kinds) else ""
