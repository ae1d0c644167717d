"""What processes share: their messages, the client, and the layout of files on disk."""
