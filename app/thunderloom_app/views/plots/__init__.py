"""The live plots of token latency and link utilisation."""
