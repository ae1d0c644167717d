"""Timing a model's components on this Mac, and storing the profiles."""
