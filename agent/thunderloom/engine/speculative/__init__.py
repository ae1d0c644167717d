"""The proposers for speculative decoding. `schedule/speculation.py` decides when to use them."""
