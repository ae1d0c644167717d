"""What a person gives the planner: plan files, simulated clusters and config-only models."""
