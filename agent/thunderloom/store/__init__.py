"""The model store across Macs: downloads, peer copies, and which Mac holds which files."""
