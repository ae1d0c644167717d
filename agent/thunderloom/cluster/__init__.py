"""The paired Macs: connections to them, membership, and the links between them."""
