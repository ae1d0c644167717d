"""The scheduler: which tokens run next, and what the KV caches hold. No MLX and no sockets."""
