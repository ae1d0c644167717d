"""Runs published configs at a tiny size, whole and on two nodes: `python -m` this package."""
