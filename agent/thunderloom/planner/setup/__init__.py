"""The set-up assistant's decisions: what is misconfigured on each Mac, and how to fix it."""
