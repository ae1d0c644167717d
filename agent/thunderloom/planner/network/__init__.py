"""Decisions about the network: paths, topology, cabling, link warnings and the transport."""
