"""Tensor parallelism: several nodes that each hold a share of the same layers."""
