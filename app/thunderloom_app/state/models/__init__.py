"""The model list, the model store, and which models fit."""
