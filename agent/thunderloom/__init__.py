"""Run one large language model across several Macs."""

__version__ = "0.2.0"
