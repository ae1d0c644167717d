"""The Compare view: each plan that has run the model on the board, measured beside predicted."""
