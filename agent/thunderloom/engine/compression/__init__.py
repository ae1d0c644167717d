"""Compression of the hidden state between stages, and the comparison of its effects."""
