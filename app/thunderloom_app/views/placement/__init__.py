"""The Placement screen and its board, where layers are assigned to Macs."""
