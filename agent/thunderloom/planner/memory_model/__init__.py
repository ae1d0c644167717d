"""The memory model: weights, KV cache and working memory, and the scheduler's KV budget."""
