"""The cluster's Macs, links and events, and the actions on them."""
