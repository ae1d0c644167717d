"""Our logits against those of transformers on PyTorch. `make conformance` records theirs afresh."""
