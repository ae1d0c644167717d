"""`run`, `serve`, `apply`, `free` and `share`: deploy a model, use it and change its plan."""
