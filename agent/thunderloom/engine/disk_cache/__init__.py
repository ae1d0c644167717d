"""The prefix cache on disk: its keys, its files, saving to it and restoring from it."""
