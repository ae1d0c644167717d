"""Which drafters suit which models, and where a model's MTP head is published."""

import re

from thunderloom.domain.model import ModelSpec
from thunderloom.domain.problem import Problem

# The architectures whose MTP heads can be run. Those of one family have heads of the same form.
FAMILIES = {
    **dict.fromkeys(("qwen3_5", "qwen3_5_moe", "qwen3_5_text", "qwen3_5_moe_text"), "qwen3_5"),
    **dict.fromkeys(("deepseek_v32", "glm_moe_dsa", "glm_moe_dsa_shared"), "deepseek_v32"),
    **{name: name for name in ("deepseek_v3", "glm4_moe", "glm4_moe_lite")},
    **{name: name for name in ("qwen4_exp", "deepseek_v4", "glm5_next")},
}
_PRECISION = re.compile(r"(.+?)((?:-(?:\d+bit|bf16|fp16|mxfp\d|nvfp4))?)", re.IGNORECASE)


def head_references(spec: ModelSpec) -> list[str]:
    """Where its head may be published apart, as `NAME-MTP-4bit` is beside `NAME-4bit`."""
    name = _PRECISION.fullmatch((spec.base or spec.source).ref)
    if name is None or spec.architecture not in FAMILIES or spec.own_drafter or spec.drafter:
        return []
    return [f"{name[1]}-MTP{ending}" for ending in dict.fromkeys((name[2], "-bf16", ""))]


def why_unsuited(draft: ModelSpec, spec: ModelSpec) -> str | None:
    """Why this drafter cannot read this model's hidden states, as the end of a sentence."""
    drafter = draft.drafter
    assert drafter
    if drafter.kind == "mtp" and drafter.family != FAMILIES.get(spec.architecture):
        return f"it is a head for {draft.architecture} models, not for {spec.architecture}"
    if draft.hidden_size != spec.hidden_size:
        return f"its hidden size is {draft.hidden_size:,}, not {spec.hidden_size:,}"
    layers = drafter.target_layers or max(spec.layer_count, max(drafter.taps, default=0) + 1)
    if layers != spec.layer_count or max(drafter.taps, default=0) >= layers:
        return f"it was made for {layers} layers, not {spec.layer_count}"
    return None


def runs_only_as_drafter(name: str) -> Problem:
    cause = f"{name} is a drafter, which cannot answer by itself."
    fix = "Run the model that it was made for, with this as the draft model."
    return Problem(code="model", cause=cause, fix=fix)
