"""Agents' addresses, and finding agents with Bonjour."""
