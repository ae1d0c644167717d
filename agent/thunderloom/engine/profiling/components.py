"""Maps a module inside a layer to the component that its time counts towards."""

import re

from thunderloom.domain.profile import Component

ACTIVATION = re.compile(r"glu|gelu|silu|relu|xielu", re.IGNORECASE)

# The first match wins. What matches none is a recurrent mixer's, or a rare family's own.
_BY_PATH: tuple[tuple[str, Component], ...] = (
    (r"expert|switch_mlp|router|moe|shared_mlp|(mlp|feed_forward)\.gate(\.|$)", "experts"),
    (r"linear_attn|mamba|conv", "other"),
    (r"\b(o_proj|wo|unembed_out)$|(attn|attention|mixer)\.(dense|c_proj|out_proj)$", "output"),
    (r"\b([qkv]_proj|w[qkv]|qkv\w*|q_[ab]_proj|kv_[ab]_proj\w*|embed_q|Wqkv|W_pack)$", "qkv"),
    (r"\b(query_key_value|c_attn|c_[qkv]|att_proj|wqkv)$", "qkv"),
    (r"\b(down_proj|w2|fc2|fc_out|dense_4h_to_h|c_proj|proj_2|output_linear|ff_out)$", "down"),
    (r"\b((gate|up|gate_up)_proj|w[13]|fc1|fc_in)$", "gate_up"),
    (r"\b(dense_h_to_4h|c_fc\w*|proj_1|input_linear)$", "gate_up"),
)


def component_at(path: str, attends: bool) -> Component:
    """`path` names a module within its layer. Recurrent mixers borrow attention's names."""
    found = (component for pattern, component in _BY_PATH if re.search(pattern, path))
    component: Component = next(found, "other")
    return "other" if component in ("qkv", "output") and not attends else component
