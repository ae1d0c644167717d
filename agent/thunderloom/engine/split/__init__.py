"""Pipeline parallelism: runs a range of any model's layers, by its own forward pass."""
