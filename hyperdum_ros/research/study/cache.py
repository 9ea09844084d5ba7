"""The files of encoded features that every variant reads.

A file holds one batch of training crops, or one test frame. A sensor's tensors are named KIND.WHAT, where WHAT is:

    features        (N, C, H, W) the encoder's output
    symptoms        (N, C, P) the fault features of each patch
    averages        (N, C) of the whole feature map
    mean, max       (N, C, GRID, GRID) the whole feature map, pooled
    dropout, noise  (N, MEASURES, H, W) how much perturbed passes disagree
    tiles, patches  (N, H, W) each cell's tile of the pooled grid, and its patch of the fault features
    truth           (N, faults) the severity of each sample's true fault, in that fault's column
    state, drive    (N,) a training sample's `SampleState`, and the index of its drive
"""

from collections.abc import Sequence
from enum import IntEnum
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file, save
from torch import Tensor

from hyperdum_ros.data.corruptions import FAULTS, Corruption
from hyperdum_ros.staging import write_whole
from hyperdum_ros.tasks.detection.layout import Layout

KINDS = ("lidar", "camera")  # as in the paper, there is no radar
GRID = 8  # tiles to a side of a pooled map

# What a variant may need of the cache, beyond the features.
FAULT_FEATURES = "symptoms"
POOLED = "pooled"
DROPOUT = "dropout"
NOISE = "noise"

TRUTH = "truth"
ALL_NOMINAL = "sound"  # the (N,) tensor that tells in which training crops no sensor is faulty, and there is a lidar

type Tensors = dict[str, Tensor]


class SampleState(IntEnum):
    NOMINAL = 0
    NOMINAL_AT_NIGHT = 1
    FAULTY = 2
    ABSENT = 3


def write(path: Path, tensors: Tensors) -> None:
    """Store the tensors, with the features in half precision."""
    stored = {}
    for name, tensor in tensors.items():
        if name.endswith(".features"):
            tensor = tensor.half()
        stored[name] = tensor.contiguous()
    write_whole(path, save(stored))


def read(path: Path) -> Tensors:
    """Load the tensors, with the features in single precision and with their channels last in memory."""
    tensors = load_file(path)
    for name, tensor in tensors.items():
        if tensor.dtype == torch.half:
            tensors[name] = tensor.to(torch.float32, memory_format=torch.channels_last)
    return tensors


def true_faults(faults: Sequence[Corruption | None]) -> Tensor:
    """Return the `truth` of samples that have those faults."""
    truth = torch.zeros(len(faults), len(FAULTS))
    for row, fault in enumerate(faults):
        if fault:
            truth[row, list(FAULTS).index(fault.kind)] = fault.severity
    return truth


def of_kind(kind: str, tensors: Tensors) -> Tensors:
    """Return one sensor's tensors, with KIND taken off their names."""
    prefix = f"{kind}."
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def cell_indices(centres_m: NDArray, sectors: Tensor, cameras: int, layout: Layout) -> Tensors:
    """Return both sensors' `tiles` and `patches`, given the lidar cells' (N, H, W, 2) centres and (N, H, W) sectors."""
    rows_and_columns = np.clip((centres_m / layout.range_m + 1) * GRID / 2, 0, GRID - 1).astype(int)
    indices = {
        "lidar.tiles": torch.from_numpy(rows_and_columns @ [GRID, 1]),
        "lidar.patches": sectors,
        "camera.tiles": _grid_indices(layout.feature_size, (GRID, GRID)).repeat(cameras, 1, 1),
        "camera.patches": _grid_indices(layout.feature_size, layout.camera_patches).repeat(cameras, 1, 1),
    }
    return {name: tensor.short() for name, tensor in indices.items()}


def _grid_indices(size: tuple[int, int], grid: tuple[int, int]) -> Tensor:
    """Return for each cell of an (H, W) map which part of a coarser grid it lies in, counted row by row."""
    height, width = size
    grid_rows, grid_columns = grid
    rows = torch.arange(height) * grid_rows // height
    columns = torch.arange(width) * grid_columns // width
    return rows[:, None] * grid_columns + columns
