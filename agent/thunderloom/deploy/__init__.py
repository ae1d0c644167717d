"""Starting deployments, and keeping them running through plan changes and faults."""
