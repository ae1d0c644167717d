"""The vectors that sentence-transformers gave."""

import json
from pathlib import Path

import numpy as np

from thunderloom.domain.embedding import decode_vector


def reference(name):
    stored = json.loads(Path(__file__).with_name("reference.json").read_text())
    return np.array([decode_vector(vector) for vector in stored["vectors"][name]])


def least_cosine(vectors, expected):
    vectors = np.asarray(vectors)
    assert vectors.shape == expected.shape
    lengths = np.linalg.norm(vectors, axis=1) * np.linalg.norm(expected, axis=1)
    return ((vectors * expected).sum(axis=1) / lengths).min()
