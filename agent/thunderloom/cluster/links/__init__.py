"""The network paths between Macs: measuring, choosing and relaying them."""
