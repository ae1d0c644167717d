"""The Planner screen: the placement board over a simulated cluster."""
