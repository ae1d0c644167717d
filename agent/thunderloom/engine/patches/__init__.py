"""Changes to a library's behaviour. Each has a test that fails once it is no longer needed."""
