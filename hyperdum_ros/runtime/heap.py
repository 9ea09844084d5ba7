"""Keep the memory of a frame's arrays in the process, since fresh pages cost several milliseconds a frame."""

import numpy as np

BLOCK_BYTES = 24 * 2**20  # glibc takes no notice of a block over 32 MB


def keep_freed_memory() -> None:
    """Have glibc's malloc serve large arrays from its heap, and not shrink that heap after every frame.

    It raises both limits to suit the largest block that has been freed, as mallopt(3) says. Other allocators ignore it.
    """
    np.empty(BLOCK_BYTES, np.uint8)
