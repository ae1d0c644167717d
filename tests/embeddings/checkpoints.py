"""Tiny embedding models with seeded weights, as sentence-transformers saves them.

It needs neither MLX nor PyTorch, since `record.py` and the tests run in different environments.
"""

import json

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = (
    "A lighthouse stands on the rock.",
    "Hi",
    "The keeper lit the lamp at dusk, and the ships passed safely through the night.",
    "  Café naïve 你好 🙂\n\ttabs, and SHOUTING!  ",
    "def add(a, b): return a + b",
    " ".join(f"the lamp turned {number} times" for number in range(70)),  # over MiniLM's limit
)

_WIDTH, _MLP, _LAYERS, _POSITIONS = 32, 48, 4, 320
_WORDS = ["<s>", "<pad>", "</s>", "<unk>", *sorted({w for t in TEXTS for w in t.split()})]
_SIZES = {
    "vocab_size": len(_WORDS),
    "hidden_size": _WIDTH,
    "intermediate_size": _MLP,
    "num_hidden_layers": _LAYERS,
    "num_attention_heads": 4,
    "max_position_embeddings": _POSITIONS,
    "pad_token_id": 1,
    "bos_token_id": 0,
    "eos_token_id": 2,
}
_ENCODER = {"type_vocab_size": 1, "layer_norm_eps": 1e-5, "hidden_act": "gelu"}
_MODERN = {"model_type": "modernbert", "local_attention": 8, "cls_token_id": 0, "sep_token_id": 2}
_QWEN = {"model_type": "qwen3", "num_key_value_heads": 2, "head_dim": 16, "rms_norm_eps": 1e-6}
_QWEN |= {"tie_word_embeddings": True}


def _rope(theta):
    return {"rope_type": "default", "rope_theta": theta}


# Each one's config and pooling. "-5" is how transformers 5 saves it.
TINY = {
    "bert": (_ENCODER | {"model_type": "bert"}, {"pooling_mode": "max"}),
    "xlm-roberta": (
        _ENCODER | {"model_type": "xlm-roberta"},
        {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False},
    ),
    "modernbert": (
        _MODERN | {"global_rope_theta": 900.0, "local_rope_theta": 30.0},
        {"pooling_mode_mean_tokens": True},
    ),
    "modernbert-5": (
        _MODERN
        | {"rope_parameters": {"full_attention": _rope(900.0), "sliding_attention": _rope(30.0)}}
        | {"layer_types": ["full_attention", "sliding_attention"] * 2},
        {"pooling_mode": "cls"},
    ),
    "qwen3": (
        _QWEN | {"rope_theta": 500.0},
        {"pooling_mode_lasttoken": True, "pooling_mode_mean_tokens": False},
    ),
    "qwen3-5": (_QWEN | {"rope_parameters": _rope(500.0)}, {"pooling_mode": "lasttoken"}),
}


def write_tiny(folder, name, **files):
    """`files` replaces documents, by their names without `.json`."""
    config, pooling = TINY[name]
    modules = {"": "Transformer", "1_Pooling": "Pooling"}
    documents = {
        "config": _SIZES | config,
        "modules": [
            {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for i, (path, kind) in enumerate(modules.items())
        ],
        "1_Pooling/config": {"word_embedding_dimension": _WIDTH} | pooling,
        "sentence_bert_config": {"max_seq_length": 300},
        "config_sentence_transformers": {
            "prompts": {"passage": "the lamp "},
            "default_prompt_name": "passage" if name == "bert" else None,
        },
        "tokenizer_config": {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "<pad>"},
    }
    (folder / "1_Pooling").mkdir(parents=True)
    for stem, document in (documents | files).items():
        (folder / f"{stem}.json").write_text(json.dumps(document))
    tokenizer = Tokenizer(models.WordLevel({w: i for i, w in enumerate(_WORDS)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    markers = [("<s>", 0), ("</s>", 2)]
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=markers)
    tokenizer.save(str(folder / "tokenizer.json"))
    random = np.random.default_rng(0)
    weights = {
        key: ((len(shape) == 1 and key.endswith("weight")) + random.normal(0, 0.2, shape))
        for key, shape in _shapes(config["model_type"]).items()
    }
    weights = {key: value.astype(np.float32) for key, value in weights.items()}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


def _shapes(family):
    words, square, vector = (len(_WORDS), _WIDTH), (_WIDTH, _WIDTH), (_WIDTH,)
    if family == "modernbert":
        ends = {"embeddings.tok_embeddings": words, "embeddings.norm": vector, "final_norm": vector}
        layer = {"attn.Wqkv": (3 * _WIDTH, _WIDTH), "attn.Wo": square, "attn_norm": vector}
        layer |= {"mlp.Wi": (2 * _MLP, _WIDTH), "mlp.Wo": (_WIDTH, _MLP), "mlp_norm": vector}
        shapes = ends | _repeated("layers", layer)
        del shapes["layers.0.attn_norm"]
    elif family == "qwen3":
        attention = {"q_proj": (64, _WIDTH), "k_proj": square, "v_proj": square}
        attention |= {"o_proj": (_WIDTH, 64), "q_norm": (16,), "k_norm": (16,)}
        layer = {f"self_attn.{key}": shape for key, shape in attention.items()}
        layer |= dict.fromkeys(("mlp.gate_proj", "mlp.up_proj"), (_MLP, _WIDTH))
        layer |= dict.fromkeys(("input_layernorm", "post_attention_layernorm"), vector)
        layer["mlp.down_proj"] = (_WIDTH, _MLP)
        shapes = {"embed_tokens": words, "norm": vector} | _repeated("layers", layer)
    else:
        layer = {f"attention.self.{key}": square for key in ("query", "key", "value")}
        layer |= {"attention.output.dense": square, "attention.output.LayerNorm": vector}
        layer |= {"intermediate.dense": (_MLP, _WIDTH), "output.dense": (_WIDTH, _MLP)}
        shapes = _repeated("encoder.layer", layer | {"output.LayerNorm": vector})
        shapes["embeddings.LayerNorm"] = vector
        biases = {f"{key}.bias": shape[:1] for key, shape in shapes.items()}
        tables = {"word": words, "position": (_POSITIONS, _WIDTH), "token_type": (1, _WIDTH)}
        shapes |= {f"embeddings.{key}_embeddings": shape for key, shape in tables.items()}
        return {f"{key}.weight": shape for key, shape in shapes.items()} | biases
    return {f"{key}.weight": shape for key, shape in shapes.items()}


def _repeated(prefix, layer):
    return {f"{prefix}.{n}.{key}": shape for n in range(_LAYERS) for key, shape in layer.items()}
