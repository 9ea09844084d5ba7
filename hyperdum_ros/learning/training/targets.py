"""The training targets of a crop, for the head and for the camera's auxiliary loss."""

import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.class_names import OTHER
from hyperdum_ros.tasks.detection.boxes import corners
from hyperdum_ros.tasks.detection.cylindrical_images import CylindricalView
from hyperdum_ros.tasks.detection.layout import Layout
from hyperdum_ros.tasks.detection.lift import depth_bin, feature_index, foot_bin

IGNORED = -100  # PyTorch's cross entropy skips it

AWAY_COSINE = 7  # the column of a box target that follows the box
POSITIVE_HEAT = 0.2  # cells with more learn the whole box
IGNORED_HEAT = 0.1  # cells with more are left out of the heat loss, around a box that is not to be learned

# The channels of a camera's targets.
CAMERA_TARGETS = 4
RANGE_BIN, FOOT_BIN, FACES_AWAY, CAMERA_CLASS = range(CAMERA_TARGETS)
DEPTH_CUE_BINS = slice(RANGE_BIN, FOOT_BIN + 1)
BACKGROUND = 0  # as a CAMERA_CLASS; the classes follow from 1 on

MIN_DEPTH_M = 2
MIN_AWAY_COSINE = 0.3  # with less, an object is seen from the side


def target_classes(classes: NDArray, is_detectable: NDArray, layout: Layout) -> NDArray:
    """Return the (N,) class that each box is taught as.

    Objects of no class form one more class, after the last. A box that no sensor sees becomes OTHER, and is ignored.
    """
    classes = np.where(classes == OTHER, len(layout.classes), classes)
    return np.where(is_detectable, classes, OTHER)


def box_targets(centres: NDArray, boxes: NDArray, classes: NDArray, cell_m: float) -> dict[str, NDArray]:
    """Return the head's targets for (N, 7) boxes, as maps over the cells with the (H, W, 2) centres.

    Every cell near a centre learns the whole box, which teaches several times as much per step as one cell would. A box
    of class OTHER, or with its centre off the map, only takes its cells out of the heat loss.

    Returns:
        heat: (H, W) a Gaussian for each box, which is 1 at the cell nearest to its centre.
        counted: (H, W) 1 where the heat loss applies, and otherwise 0.
        share: (H, W) each cell's share of its box's losses, or 0 if it has no box.
        kinds: (H, W) the class of that box.
        boxes: (H, W, 8) that box, with x and y relative to the cell, and then the cosine of the angle between its
            heading and the line of sight to it.
    """
    shape = centres.shape[:2]
    heat = np.zeros(shape, np.float32)
    counted = np.ones(shape, np.float32)
    shares = np.zeros(shape, np.float32)
    cell_classes = np.zeros(shape, np.int64)
    cell_boxes = np.ones((*shape, 8), np.float32)
    for box, box_class in zip(boxes, classes, strict=True):
        sigmas_m = np.maximum(box[3:5] / [5.5, 3.5], 0.55 * cell_m)  # along and across the box
        centre_cell = (box[:2] - centres[0, 0]) / cell_m
        window = _window(centre_cell, radius_cells=2.2 * sigmas_m.max() / cell_m)
        offsets_m = box[:2] - centres[window]
        gaussian = _gaussian(offsets_m, sigmas_m, yaw=box[6])
        is_off_map = min(centre_cell) < -0.5 or max(centre_cell) > len(heat) - 0.5
        if box_class == OTHER or is_off_map:
            counted[window][gaussian > IGNORED_HEAT] = 0
            continue

        gaussian /= gaussian.max()
        is_positive = gaussian > POSITIVE_HEAT
        is_assigned = is_positive & (gaussian > heat[window])  # where two boxes overlap, the hotter one has the cell
        away_cosine = np.cos(box[6] - np.arctan2(box[1], box[0]))
        shares[window][is_assigned] = gaussian[is_assigned] / gaussian[is_positive].sum()
        cell_classes[window][is_assigned] = box_class
        cell_boxes[window][is_assigned] = (*box, away_cosine)
        cell_boxes[window][is_assigned, :2] = offsets_m[is_assigned]
        heat[window] = np.maximum(heat[window], gaussian)
    counted = np.maximum(counted, heat == 1)
    return {"heat": heat, "counted": counted, "share": shares, "kinds": cell_classes, "boxes": cell_boxes}


def _window(centre_cell: NDArray, radius_cells: float) -> tuple[slice, ...]:
    """Return the rows and columns within that radius of a fractional cell index."""
    return tuple(slice(max(int(at - radius_cells), 0), max(int(at + radius_cells) + 2, 0)) for at in centre_cell)


def _gaussian(offsets_m: NDArray, sigmas_m: NDArray, yaw: float) -> NDArray:
    """Return a Gaussian of height 1 at (..., 2) offsets from its centre, with its axes rotated by the yaw."""
    cos = np.cos(yaw)
    sin = np.sin(yaw)
    whitening = np.array([[cos, -sin], [sin, cos]]) / sigmas_m
    return np.exp(-0.5 * np.square(offsets_m @ whitening).sum(-1))


def camera_targets(points: NDArray, boxes: NDArray, classes: NDArray, view: CylindricalView, layout: Layout) -> NDArray:
    """Return the (CAMERA_TARGETS, rows, columns) targets of one camera's features.

    An object's features learn the bins of both depth cues for its centre, whether it faces away, and its class. Other
    features learn the range of their nearest lidar return. The features of a box of class OTHER are IGNORED.
    """
    rows, columns = layout.feature_size
    nearest_m, farthest_m = _lidar_ranges(points, view, layout)
    has_return = farthest_m > 0
    targets = np.full((CAMERA_TARGETS, rows * columns), IGNORED)
    targets[RANGE_BIN] = np.where(has_return, depth_bin(nearest_m, view), IGNORED)
    targets[CAMERA_CLASS] = BACKGROUND

    x, y = (boxes[:, :2] - view.position[:2]).T
    away_cosines = np.cos(boxes[:, 6] - np.arctan2(y, x))
    bottom_centres = boxes[:, :3] - boxes[:, 5:6] * [0, 0, 0.5]
    foot_across, foot_down, range_m = view.locate(bottom_centres)
    near_view = np.flatnonzero(np.abs(foot_across - 0.5) < 0.7)
    for index in sorted(near_view, key=lambda index: -range_m[index]):  # near boxes are drawn over far ones
        across, down, corner_range_m = view.locate(corners(boxes[index]))
        is_covered = np.outer(_covered_cells(down * rows, rows), _covered_cells(across * columns, columns)).ravel()
        is_unoccluded = ~has_return | (farthest_m > corner_range_m.min() - 1)
        features = np.flatnonzero(is_covered & is_unoccluded)
        targets[:, features] = IGNORED
        if classes[index] == OTHER:
            continue
        targets[RANGE_BIN, features] = depth_bin(range_m[index], view)
        targets[FOOT_BIN, features] = foot_bin(foot_down[index], features, layout)
        targets[CAMERA_CLASS, features] = classes[index] + 1
        has_front = classes[index] < len(layout.classes)  # an object of no class has none
        if has_front and abs(away_cosines[index]) > MIN_AWAY_COSINE:
            targets[FACES_AWAY, features] = away_cosines[index] > 0
    return targets.reshape(-1, rows, columns)


def _lidar_ranges(points: NDArray, view: CylindricalView, layout: Layout) -> tuple[NDArray, NDArray]:
    """Return the range of the nearest and of the farthest return in each feature. With none, the farthest is 0."""
    across, down, range_m = view.locate(points)
    in_view = (across > 0) & (across < 1) & (down > 0) & (down < 1) & (range_m > MIN_DEPTH_M)
    features = feature_index(across[in_view], down[in_view], layout)
    range_m = range_m[in_view].astype(float)

    rows, columns = layout.feature_size
    nearest_m = np.full(rows * columns, 1e9)
    farthest_m = np.zeros(rows * columns)
    np.minimum.at(nearest_m, features, range_m)
    np.maximum.at(farthest_m, features, range_m)
    return nearest_m, farthest_m


def _covered_cells(positions: NDArray, count: int) -> NDArray:
    """Tell which of `count` cells have their centres within the span of the positions, or else hold its middle."""
    low = positions.min()
    high = positions.max()
    half_span = max((high - low) / 2, 0.5)
    return np.abs(np.arange(count) + 0.5 - (low + high) / 2) <= half_span
