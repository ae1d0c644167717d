"""The step loop: which rank sends what, and when. Pure Python, with no MLX and no sockets."""
