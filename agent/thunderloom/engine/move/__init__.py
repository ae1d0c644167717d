"""Resharding: moving layers and their KV caches between running workers."""
