"""From a checkpoint's config and safetensors headers to its `ModelSpec`."""
