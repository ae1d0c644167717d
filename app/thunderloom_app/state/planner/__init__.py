"""The Planner screen, which plans for a simulated cluster."""
