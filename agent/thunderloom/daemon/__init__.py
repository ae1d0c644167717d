"""The agent's composition root: its components, listeners, status, events and diagnostics."""
