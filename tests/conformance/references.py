"""What transformers saved and computed for each case, stored without the weights.

Both environments import this, so it needs neither MLX nor PyTorch.
"""

import json
import lzma
import zlib
from pathlib import Path

import numpy as np

STORE = Path(__file__).with_name("references.json.xz")
VOCABULARY = 96
# Each logit depends on the whole hidden state, so a few of them show any difference.
KEPT_LOGITS = 4
KEPT_POSITIONS = 80

_GAINS = ("weight", "scale", "scalar", "gain", ".D")


def load_references():
    """By case: `config` as saved, tensors' `shapes` and `constants`, `length` and `logits`."""
    return json.loads(lzma.decompress(STORE.read_bytes()))


def store_references(references):
    STORE.write_bytes(lzma.compress(json.dumps(references, sort_keys=True).encode()))


def prompt(length):
    return _random("prompt").randint(8, VOCABULARY - 8, length).tolist()


def kept(logits):
    """The part of one sequence's logits that is stored and compared."""
    return np.asarray(logits)[-KEPT_POSITIONS:, :KEPT_LOGITS]


def draw_weights(shapes, constants):
    """Libraries start gates, sinks and biases at zero and norms at one, which would hide faults."""
    drawn = {name: _draw(name, shape) for name, shape in shapes.items()}
    return drawn | {name: np.array(values) for name, values in constants.items()}


def _draw(name, shape):
    if name.endswith("tid2eid"):  # a table of each token's experts
        return np.argsort(_random(name).rand(shape[0], 8))[:, : shape[1]].copy()
    noise = _random(name).standard_normal(shape)
    if len(shape) > 1:
        inputs = shape[-1] if shape[-1] > 1 else shape[-2]
        return (noise / inputs**0.5).astype(np.float32)
    return np.asarray(name.endswith(_GAINS) + 0.2 * noise, np.float32)


def _random(name):
    """NumPy promises that this older generator's stream never changes."""
    return np.random.RandomState(zlib.crc32(name.encode()))
