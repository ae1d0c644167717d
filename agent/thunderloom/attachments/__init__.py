"""Reading what people attach to a message."""
