"""Draws a stage's batches, in worker processes if a GPU would otherwise wait for them."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import cv2
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

MAX_DEFAULT_WORKERS = 16  # more would only fill the shared memory


def default_count(device: torch.device) -> int:
    """Return the number of workers that suits a device. On the CPU, the network needs the cores itself."""
    if device.type == "cpu":
        return 0
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return min(max(len(os.sched_getaffinity(0)) // processes - 1, 1), MAX_DEFAULT_WORKERS)


class _Drawn[Batch](Dataset[Batch]):
    def __init__(self, draw: Callable[[int], Batch]) -> None:
        self._draw = draw

    def __getitem__(self, index: int) -> Batch:
        return self._draw(index)


def drawn_in_order[Batch](draw: Callable[[int], Batch], numbers: Sequence[int], workers: int) -> Iterator[Batch]:
    """Yield the batch of each number. The workers are forked, so they share the frames' memory."""
    if not workers:
        yield from map(draw, numbers)
        return
    opencv_threads = cv2.getNumThreads()
    cv2.setNumThreads(0)  # its threads would not survive the fork
    try:
        yield from DataLoader(
            _Drawn(draw),
            batch_size=None,
            sampler=numbers,
            num_workers=workers,
            collate_fn=_unchanged,
            pin_memory=torch.cuda.is_available(),
            multiprocessing_context="fork",
        )
    finally:
        cv2.setNumThreads(opencv_threads)


def _unchanged(batch: Any) -> Any:
    return batch


def on_device(batch: Mapping[str, Tensor], device: torch.device) -> dict[str, Tensor]:
    """Move a batch to the device. Maps that travelled in half precision, to save memory traffic, become float32."""
    moved = {}
    for name, tensor in batch.items():
        moved[name] = tensor.to(device, non_blocking=True)
        if tensor.dtype == torch.float16:
            moved[name] = moved[name].to(torch.float32, memory_format=torch.channels_last)
    return moved
