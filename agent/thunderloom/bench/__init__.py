"""Benchmarking a running deployment through the client, for the command line and the window."""
