"""Measurements of a running model: live samples, exports, benchmarks, profiles and advice."""
