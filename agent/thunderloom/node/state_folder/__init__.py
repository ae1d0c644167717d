"""Upkeep of the state folder: its lock, logs and journal, and detecting a copy."""
