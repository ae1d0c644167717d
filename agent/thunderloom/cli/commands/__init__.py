"""Declares the commands and flags. Each imports its implementation lazily, for a quick `--help`."""
