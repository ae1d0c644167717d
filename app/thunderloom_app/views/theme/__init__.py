"""Colours, fonts and painting helpers, all derived from the system's appearance."""
