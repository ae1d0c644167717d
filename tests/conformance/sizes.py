"""Tiny sizes, under each name that transformers has for them. A config takes those it knows."""

from tests.conformance.references import VOCABULARY


def _each(value, names):
    return dict.fromkeys(names.split(), value)


SIZES = {
    **_each(VOCABULARY, "vocab_size vocab_size_per_layer_input"),
    **_each(64, "hidden_size n_embd d_model lru_width"),
    **_each(4, "num_hidden_layers n_layer n_layers"),
    **_each(4, "num_attention_heads n_head n_heads num_sliding_attention_heads"),
    **_each(2, "num_key_value_heads"),
    **_each(16, "head_dim"),
    **_each(96, "intermediate_size intermediate_size_mlp dense_intermediate_size ffn_hidden_size"),
    **_each(0, "pad_token_id"),
    **_each(1, "bos_token_id eos_token_id"),
    **_each(0, "num_nextn_predict_layers"),
    # Experts
    **_each(8, "num_experts num_local_experts n_routed_experts moe_num_experts"),
    **_each(2, "num_experts_per_tok num_experts_per_token moe_k moe_topk top_k_experts"),
    **_each(2, "n_group num_expert_group"),
    **_each(1, "topk_group first_k_dense_replace num_dense_layers"),
    **_each(32, "moe_intermediate_size expert_ffn_hidden_size moe_hidden_size"),
    **_each(48, "shared_expert_intermediate_size shared_intermediate_size share_expert_dim"),
    **_each(48, "moe_shared_expert_intermediate_size"),
    # Latent and sparse attention. With few index heads, scores of zero would tie.
    **_each(32, "kv_lora_rank q_lora_rank index_head_dim index_n_heads"),
    **_each(16, "qk_rope_head_dim qk_nope_head_dim v_head_dim"),
    **_each(24, "index_topk"),
    # Recurrent layers
    **_each(32, "linear_key_head_dim linear_value_head_dim linear_head_dim"),
    **_each(2, "linear_num_key_heads linear_num_heads"),
    **_each(4, "linear_num_value_heads"),
    **_each(8, "mamba_n_heads mamba_num_heads num_heads mamba_dt_rank time_step_rank"),
    **_each(16, "mamba_d_head mamba_head_dim mamba_d_state ssm_state_size state_size"),
    **_each(16, "mamba_chunk_size chunk_size hidden_size_per_layer_input laurel_rank"),
    **_each(128, "mamba_d_ssm"),
    **_each(2, "n_groups"),
}

# For pictures and sound, which are saved with the text model and never run.
TOWER_SIZES = {
    **_each(32, "hidden_size embed_dim intermediate_size projection_intermediate_size"),
    **_each(64, "out_hidden_size"),
    **_each(1, "num_hidden_layers depth"),
    **_each(2, "num_attention_heads num_key_value_heads num_heads"),
    **_each(16, "head_dim num_position_embeddings position_embedding_size"),
    **_each(14, "patch_size"),
    **_each(56, "image_size"),
    "deepstack_visual_indexes": [],
}
