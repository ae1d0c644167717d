"""Preferences, this Mac, the API server, the installation and the self-test."""
