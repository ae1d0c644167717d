"""Metrics for Prometheus, named as vLLM names its own. No label holds text from a request."""
