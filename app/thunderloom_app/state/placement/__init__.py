"""The plan draft: editing it, checking it, and searching for a better plan."""
