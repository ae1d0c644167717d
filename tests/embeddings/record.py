"""Records sentence-transformers' vectors in reference.json. `make conformance` runs it."""

import json
import tempfile
from base64 import b64encode
from importlib.metadata import version
from pathlib import Path

from sentence_transformers import SentenceTransformer

from tests.embeddings.checkpoints import MINILM, TEXTS, TINY, write_tiny
from tests.support.real_models import downloaded


def vectors_of(folder):
    model = SentenceTransformer(str(folder), device="cpu")
    vectors = model.encode(list(TEXTS), batch_size=1, normalize_embeddings=True)
    return [b64encode(vector.astype("<f4").tobytes()).decode() for vector in vectors]


def main():
    with tempfile.TemporaryDirectory() as scratch:
        vectors = {name: vectors_of(write_tiny(Path(scratch, name), name)) for name in TINY}
    folder = downloaded(MINILM)
    reference = {
        "credit": f"{MINILM} (revision {folder.name}) is by the sentence-transformers project, "
        "under the Apache 2.0 licence. The other models have random weights.",
        "made_with": {n: version(n) for n in ("sentence-transformers", "transformers", "torch")},
        "format": "For each of TEXTS, encoded alone: a unit vector of float32, in base64.",
        "vectors": vectors | {MINILM: vectors_of(folder)},
    }
    Path(__file__).with_name("reference.json").write_text(json.dumps(reference, indent=1) + "\n")


if __name__ == "__main__":
    main()
