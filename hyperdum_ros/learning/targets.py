"""What the network should say for a crop."""

import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.detection.layout import Layout
from hyperdum_ros.detection.lift import depth_bin, feature_index
from hyperdum_ros.detection.matching import OTHER
from hyperdum_ros.detection.strips import View
from hyperdum_ros.learning.examples import Example

IGNORED = -100  # PyTorch's cross entropy skips it


def box_targets(centres: NDArray, boxes: NDArray, classes: NDArray, cell_m: float) -> dict[str, NDArray]:
    """Maps over (H, W, 2) cell centres. A box of class OTHER only excuses its cells.

    Every cell near a centre learns the whole box, which teaches several times as much per step as one cell would.
    """
    heat, counted = np.zeros(centres.shape[:2], np.float32), np.ones(centres.shape[:2], np.float32)
    share, kinds, values = np.zeros_like(heat), np.zeros(heat.shape, np.int64), np.ones((*heat.shape, 7), np.float32)
    for box, kind in zip(boxes, classes, strict=True):
        offset = box[:2] - centres
        cos, sin = np.cos(box[6]), np.sin(box[6])
        local = offset @ np.array([[cos, -sin], [sin, cos]])
        bell = np.exp(-0.5 * ((local / np.maximum(box[3:5] / [5.5, 3.5], 0.55 * cell_m)) ** 2).sum(-1))
        if kind == OTHER or np.abs(offset).max(-1).min() > cell_m / 2:
            counted[bell > 0.1] = 0
            continue
        bell /= bell.max()
        own = (bell > 0.2) & (bell > heat)
        share[own], kinds[own] = bell[own] / bell[bell > 0.2].sum(), kind
        values[own] = box
        values[own, :2] = offset[own]
        heat = np.maximum(heat, bell, dtype=np.float32)
    return {"heat": heat, "counted": np.maximum(counted, heat == 1), "share": share, "kinds": kinds, "boxes": values}


def camera_targets(example: Example, view: View, layout: Layout) -> NDArray:
    """(2, rows, columns): the depth bin and the class (0 for background) of the nearest return behind each feature."""
    step = len(example.points) // 12_000 + 1
    across, down, range_m = view.locate(example.points[::step])
    seen = np.flatnonzero((across > 0) & (across < 1) & (down > 0) & (down < 1) & (range_m > 2))
    seen = seen[np.argsort(-range_m[seen])]  # the nearest is written last
    targets = np.full((2, np.prod(layout.feature_size)), IGNORED)
    kinds = np.r_[example.classes + 1, 0][example.owner[::step][seen]]
    targets[:, feature_index(across[seen], down[seen], layout)] = depth_bin(range_m[seen], view), kinds
    return targets.reshape(2, *layout.feature_size)
