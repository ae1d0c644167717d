"""Loading stored models when requests ask for them, and unloading the idle ones."""
