"""The Cluster screen: the Macs, their links, pairing and set-up."""
