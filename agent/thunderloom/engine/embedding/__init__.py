"""The embedding worker: one whole model, with no ring and no KV cache."""
