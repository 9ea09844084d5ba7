"""The training targets of a crop, for the head and for the camera's auxiliary loss."""

import numba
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
    _draw_boxes(centres[0, 0], cell_m, boxes, classes, heat, counted, shares, cell_classes, cell_boxes)
    counted = np.maximum(counted, heat == 1)
    return {"heat": heat, "counted": counted, "share": shares, "kinds": cell_classes, "boxes": cell_boxes}


@numba.njit(cache=True, nogil=True)
def _draw_boxes(
    first_centre: NDArray,
    cell_m: float,
    boxes: NDArray,
    classes: NDArray,
    heat: NDArray,
    counted: NDArray,
    shares: NDArray,
    cell_classes: NDArray,
    cell_boxes: NDArray,
) -> None:
    """Write each box into the maps of `box_targets`. `first_centre` is the (2,) centre of their first cell."""
    for index in range(len(boxes)):
        box = boxes[index]
        centre_cell = (box[:2] - first_centre) / cell_m
        first_row, first_column, gaussian = _gaussian(centre_cell, box, cell_m, len(heat))
        is_ignored = classes[index] == OTHER or centre_cell.min() < -0.5 or centre_cell.max() > len(heat) - 0.5
        total = 1.0
        if not is_ignored:
            gaussian /= gaussian.max()
            total = np.where(gaussian > POSITIVE_HEAT, gaussian, 0).sum()
        for (i, j), value in np.ndenumerate(gaussian):
            row = first_row + i
            column = first_column + j
            if is_ignored:
                if value > IGNORED_HEAT:
                    counted[row, column] = 0
                continue
            if value > max(POSITIVE_HEAT, heat[row, column]):  # where two boxes overlap, the hotter one has the cell
                shares[row, column] = value / total
                cell_classes[row, column] = classes[index]
                cell_boxes[row, column, :AWAY_COSINE] = box
                cell_boxes[row, column, 0] = (centre_cell[0] - row) * cell_m
                cell_boxes[row, column, 1] = (centre_cell[1] - column) * cell_m
                cell_boxes[row, column, AWAY_COSINE] = np.cos(box[6] - np.arctan2(box[1], box[0]))
            heat[row, column] = max(heat[row, column], value)


@numba.njit(cache=True, nogil=True)
def _gaussian(centre_cell: NDArray, box: NDArray, cell_m: float, cells: int) -> tuple[int, int, NDArray]:
    """Return the first row and column of the cells around a box, and its Gaussian of height 1 over those cells."""
    along_cells = max(box[3] / 5.5 / cell_m, 0.55)  # the standard deviations
    across_cells = max(box[4] / 3.5 / cell_m, 0.55)
    radius_cells = 2.2 * max(along_cells, across_cells)
    starts = (centre_cell - radius_cells).astype(np.int64).clip(0, cells)
    stops = ((centre_cell + radius_cells).astype(np.int64) + 2).clip(0, cells)
    cos = np.cos(box[6])
    sin = np.sin(box[6])
    gaussian = np.empty((stops[0] - starts[0], stops[1] - starts[1]))
    for i, j in np.ndindex(gaussian.shape):
        x = centre_cell[0] - starts[0] - i
        y = centre_cell[1] - starts[1] - j
        along = (x * cos + y * sin) / along_cells
        across = (y * cos - x * sin) / across_cells
        gaussian[i, j] = np.exp(-0.5 * (along * along + across * across))
    return starts[0], starts[1], gaussian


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
    if not len(near_view):
        return targets.reshape(-1, rows, columns)

    across, down, corner_range_m = np.reshape(view.locate(corners(boxes[near_view]).reshape(-1, 3)), (3, -1, 8))
    is_covered = _covered_cells(down * rows, rows)[:, :, None] & _covered_cells(across * columns, columns)[:, None]
    is_unoccluded = ~has_return | (farthest_m > corner_range_m.min(1, keepdims=True) - 1)
    ranges_m = np.where(is_covered.reshape(len(near_view), -1) & is_unoccluded, range_m[near_view, None], np.inf)
    features = np.flatnonzero(np.isfinite(ranges_m).any(0))
    shown = near_view[ranges_m.argmin(0)[features]]  # the nearest box of each such feature
    targets[:, features] = IGNORED

    is_taught = classes[shown] != OTHER
    features = features[is_taught]
    shown = shown[is_taught]
    targets[RANGE_BIN, features] = depth_bin(range_m[shown], view)
    targets[FOOT_BIN, features] = foot_bin(foot_down[shown], features, layout)
    targets[CAMERA_CLASS, features] = classes[shown] + 1
    has_front = classes[shown] < len(layout.classes)  # an object of no class has none
    shows_an_end = has_front & (np.abs(away_cosines[shown]) > MIN_AWAY_COSINE)
    targets[FACES_AWAY, features] = np.where(shows_an_end, away_cosines[shown] > 0, IGNORED)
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
    """Tell which of `count` cells have their centres within the span of each row of positions, or hold its middle."""
    low = positions.min(1, keepdims=True)
    high = positions.max(1, keepdims=True)
    half_span = np.maximum((high - low) / 2, 0.5)
    return np.abs(np.arange(count) + 0.5 - (low + high) / 2) <= half_span
