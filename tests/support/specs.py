"""Models and nodes as plain values, for tests of pure logic."""

from thunderloom.domain.model import (
    AttentionSpec,
    LayerSpec,
    LayerWork,
    ModelSource,
    ModelSpec,
    SplitRules,
)
from thunderloom.domain.node import Hardware, Node
from thunderloom.domain.units import GB, MB


def make_spec(layers=30, layer_bytes=GB, **changes):
    layer = LayerSpec(
        weight_bytes=layer_bytes,
        query_bytes=layer_bytes // 4,
        kv_bytes=layer_bytes // 16,
        mlp_bytes=layer_bytes * 5 // 8,
        cache_bytes_per_token=4096,
        work=LayerWork(parameters=layer_bytes // 2),
    )
    fields = {
        "source": ModelSource(ref="example/model", revision="0" * 40),
        "fingerprint": "f",
        "on_disk": True,
        "architecture": "llama",
        "layers": (layer,) * layers,
        "embedding_bytes": 512 * MB,
        "head_bytes": 512 * MB,
        "hidden_size": 4096,
        "vocab_size": 32000,
        "max_context": 32768,
        "dtype": "bfloat16",
        "attention": AttentionSpec(query_heads=32, kv_heads=8),
        "splitting": SplitRules(shares="any"),
    }
    return ModelSpec(**fields | changes)


def make_node(name, usable_gb=64, laptop=False, **changes):
    size = int(usable_gb * GB)
    hardware = Hardware(memory_bytes=size, os="macOS 26.2", laptop=laptop)
    fields = {"id": f"id-{name}", "name": name, "online": True, "usable_bytes": size}
    return Node(**fields | {"hardware": hardware} | changes)
