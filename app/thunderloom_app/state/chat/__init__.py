"""Chats and their store, running replies, the context meter, and streaming Markdown."""
