"""Output processing on the leader: from sampled tokens to text, tool calls and metrics."""
