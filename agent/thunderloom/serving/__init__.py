"""A request's path through the agents: its session, the router, and the metrics."""
