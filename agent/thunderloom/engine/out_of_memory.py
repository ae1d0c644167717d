"""Tells a failed allocation from other errors."""

import re

# MLX's allocators, Metal's command buffers, CUDA, C++ and the system, in their own words.
_OUT_OF_MEMORY = re.compile(
    r"\[(metal::)?malloc\]|Insufficient Memory|OutOfMemory|out of memory|bad_alloc|\[Errno 12\]"
)


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))
