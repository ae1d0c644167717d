"""Starting, stopping and upgrading agents on this machine, for the app and the command line."""
