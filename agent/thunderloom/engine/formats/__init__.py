"""Chat formats: how each model family marks its reasoning and tool calls."""
