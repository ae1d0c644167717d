"""The process that builds the self-test's models from seeds, and runs each with its library."""
