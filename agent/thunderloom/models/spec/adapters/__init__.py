"""Reading an adapter from its config and tensor layout, for the planner and the engine. Pure."""
