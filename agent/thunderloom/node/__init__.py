"""This Mac: its identity, pairing, hardware, power and set-up."""
