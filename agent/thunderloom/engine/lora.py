"""A LoRA update that stays beside its layer's weight, so that no rounding or requantising loses it.

The factors are parameters of the layer itself, which keeps its class and its place in the model.
They are laid out like the weight, so a tensor stage slices them along with it.
"""

BY_OUTPUT = ("lora_b", "dora_gain")  # (..., outputs, rank) and (outputs, 1)
BY_INPUT = ("lora_a",)  # (..., rank, inputs)
OWN_HEAD = "untied_head"  # a tied embedding's child, if an adapter gives the head other weights
