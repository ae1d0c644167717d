"""Pure functions over plans: memory use, validation, speed prediction, placement search, edits."""
