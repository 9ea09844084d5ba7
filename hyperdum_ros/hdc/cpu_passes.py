"""The gate's two passes over the features, for inference on the CPU. Each runs at about the speed of the memory."""

import weakref
from collections import deque

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

MIN_ELEMENTS = 2**16  # in smaller maps there is nothing to gain


def can_stream(maps: Tensor, rows: int, columns: int) -> bool:
    """Tell whether these passes suit (N, C, H, W) maps with so many patches. No graph can record them."""
    if torch.jit.is_tracing() or torch.compiler.is_compiling() or torch.is_grad_enabled() or type(maps) is not Tensor:
        return False
    is_packed = maps.is_cpu and maps.dtype == torch.float32 and maps.is_contiguous()
    has_equal_patches = maps.shape[2] % rows == 0 and maps.shape[3] % columns == 0
    return is_packed and has_equal_patches and maps.numel() >= MIN_ELEMENTS


def pool(maps: Tensor, rows: int, columns: int) -> Tensor:
    """Return the (N, C, patches) averages."""
    samples, channels, height, width = maps.shape
    run_sums = maps.view(-1, width // columns).sum(1).view(samples, channels, rows, height // rows, columns)
    averages = run_sums.sum(3).flatten(2) * (rows * columns / (height * width))
    # With the channels last in memory, all patches are projected in one product, which reads the projection once.
    return averages.permute(2, 0, 1).contiguous().permute(1, 2, 0)


class Scaler:
    """Scales maps into memory that an earlier result no longer needs. Fresh pages would take several times as long."""

    def __init__(self) -> None:
        self._spare: deque[NDArray] = deque(maxlen=1)

    def __call__(self, maps: Tensor, weights: Tensor) -> Tensor:
        """Return a copy of the (N, C, H, W) maps, in which each patch is scaled by its (N, C, rows, columns) weight."""
        rows = weights.shape[2]
        scaled = self._empty(maps.shape)
        # A run is one row of a patch.
        by_run = weights.repeat_interleave(maps.shape[2] // rows, dim=2).reshape(-1, 1)
        torch.mul(maps.view(len(by_run), -1), by_run, out=scaled.view(len(by_run), -1))
        return scaled

    def _empty(self, shape: torch.Size) -> Tensor:
        try:
            memory = self._spare.pop()
        except IndexError:
            memory = None
        if memory is None or memory.size != shape.numel():
            memory = np.empty(shape.numel(), np.float32)
        lent = memory.reshape(shape)  # this view lives for as long as any tensor uses the memory
        weakref.finalize(lent, self._spare.append, memory)
        return torch.from_numpy(lent)
