"""Which Macs this one trusts: the pairing code, the handshake and the roster."""
