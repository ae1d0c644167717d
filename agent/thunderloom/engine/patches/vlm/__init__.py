"""Changes to mlx-vlm's text models. Nothing here imports mlx-vlm."""
