"""The welcome screen, which is shown on the first launch."""
