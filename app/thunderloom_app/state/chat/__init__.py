"""The open chat, saved chats, the sampling form, and streaming Markdown."""
