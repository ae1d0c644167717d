"""The Hugging Face Hub: listing, reading and searching it, and the user's token."""
