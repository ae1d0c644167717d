"""Opening a checkpoint in a worker: its folder, its model and its tokenizer."""
