"""Which camera feature each bird's-eye cell reads. As a table, the lift costs the same for any number of cameras."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from hyperdum_ros.tasks.detection.cylindrical_images import CylindricalView, locate_in_view
from hyperdum_ros.tasks.detection.layout import DEPTH_BINS, DEPTH_CUES, Layout

HEIGHT_M = 0.9  # at which cells are projected, above the road: the middle of a car or a person
# The depth bins span these ranges, in a view whose slopes span REFERENCE_SLOPES.
NEAR_M = 2.0
FAR_M = 100.0
REFERENCE_SLOPES = 0.5
FOOT_ABOVE = 0.06  # how far above its feature's centre an object's foot may be, as a share of the image's height
MAX_DOWN = 1.5  # in image heights: a near cell that lies under the image still reads its last row
MIN_RANGE_M = 1


def depth_bin(range_m: NDArray, view: CylindricalView) -> NDArray:
    """Return the bin of each range, for the cue of an object's size.

    Bins are even in log range, scaled so that an object of one height in pixels has one bin in every camera.
    """
    return _depth_bin(range_m, view.top - view.bottom)


def foot_bin(foot: NDArray, index: NDArray, layout: Layout) -> NDArray:
    """Return the bin of the drop from the feature at `index` to where its object meets the road.

    `foot` is how far down the cylindrical image that is, from 0 to 1. Short drops get finer bins.
    """
    rows, columns = layout.feature_size
    return _foot_bin(foot, index // columns, rows)


def feature_index(across: NDArray, down: NDArray, layout: Layout) -> NDArray:
    """Return the flat index of the camera feature nearest to each position, given as shares of the image's size."""
    rows, columns = layout.feature_size
    return _step_of(down, rows) * columns + _step_of(across, columns)


# The next three take arrays, or in a kernel single numbers.
@register_jitable
def _step_of(share: Any, steps: int) -> Any:
    """Return in which of so many equal steps from 0 to 1 a share lies. Beyond the ends, the nearest counts."""
    return np.int64(np.minimum(np.maximum(share * steps, 0.0), steps - 1.0))


@register_jitable
def _depth_bin(range_m: Any, slopes: float) -> Any:
    apparent_m = range_m * slopes / REFERENCE_SLOPES
    return _step_of(np.log(apparent_m / NEAR_M) / np.log(FAR_M / NEAR_M), DEPTH_BINS)


@register_jitable
def _foot_bin(foot: Any, row: Any, rows: int) -> Any:
    drop = foot - (row + 0.5) / rows + FOOT_ABOVE
    return _step_of(np.sqrt(np.maximum(drop, 0.0)), DEPTH_BINS)


@dataclass(frozen=True)
class Lift:
    """Where the cameras see the cells of a map on a level road. The arrays are (M,), for the cells that they see."""

    shape: tuple[int, ...]  # the map's rows and columns
    layout: Layout
    cells: NDArray  # flat indices
    centres: NDArray  # (M, 2)
    first_feature: NDArray  # the index at which the features of the cell's camera start
    across: NDArray  # shares of the cylindrical image's width and height
    down: NDArray
    down_per_m: NDArray  # the share of its height that a metre takes up at the cell
    size_bin: NDArray

    def table(self, road_z: NDArray | float = 0.0) -> NDArray:
        """Return the (3, rows, columns) int32 table, given the road's z at the `centres`.

        Each cell has an index into the cameras' features, and one into their depth bins for each cue. All count from
        1, and 0 means that no camera sees the cell.
        """
        down = self.down - road_z * self.down_per_m
        table = np.zeros((1 + DEPTH_CUES, *self.shape), np.int32)
        by_cell = (self.cells, self.first_feature, self.across, down, self.down_per_m, self.size_bin)
        _fill_table(table.reshape(len(table), -1), *by_cell, self.layout.feature_size)
        return table


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _fill_table(
    table: NDArray,
    cells: NDArray,
    first_feature: NDArray,
    across: NDArray,
    down: NDArray,
    down_per_m: NDArray,
    size_bin: NDArray,
    feature_size: tuple[int, int],
) -> None:
    rows, columns = feature_size
    for i in range(len(cells)):
        row = _step_of(down[i], rows)
        index_in_rig = first_feature[i] + row * columns + _step_of(across[i], columns)
        first_bin = index_in_rig * (DEPTH_CUES * DEPTH_BINS) + 1
        foot = down[i] + HEIGHT_M * down_per_m[i]
        table[0, cells[i]] = index_in_rig + 1
        table[1, cells[i]] = first_bin + size_bin[i]
        table[2, cells[i]] = first_bin + DEPTH_BINS + _foot_bin(foot, row, rows)


def plan_lift(centres: NDArray, views: Sequence[CylindricalView | None], layout: Layout) -> Lift:
    """Return the lift for cells with (rows, columns, 2) centres. The camera that sees a cell most centrally wins."""
    points = np.ascontiguousarray(centres, float).reshape(-1, 2)
    slots = np.full(len(points), -1)
    size_bins = np.zeros(len(points), int)
    places = np.zeros((3, len(points)))  # across, down and down per metre. At first, each is at an image's edge.
    for slot, view in enumerate(views):
        if view is not None:
            _claim_cells(points, np.array(view.position, float), view.edges, slot, slots, size_bins, places)

    seen = np.flatnonzero(slots >= 0)
    across, down, down_per_m = places.take(seen, axis=1)
    first_feature = slots[seen] * np.prod(layout.feature_size)
    seen_centres = points.take(seen, axis=0)
    return Lift(centres.shape[:2], layout, seen, seen_centres, first_feature, across, down, down_per_m, size_bins[seen])


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _claim_cells(
    points: NDArray,
    position: NDArray,
    edges: tuple[float, float, float, float],
    slot: int,
    slots: NDArray,
    size_bins: NDArray,
    places: NDArray,
) -> None:
    """Give the camera in `slot` those of the cells at (N, 2) points that it sees more centrally than any other has."""
    left, right, top, bottom = edges
    first_rad = min(left, right)  # a mirrored view has them the other way round
    last_rad = max(left, right)
    first_edge = (np.cos(first_rad), np.sin(first_rad))
    last_edge = (np.cos(last_rad), np.sin(last_rad))
    for i in range(len(points)):
        x = points[i, 0] - position[0]
        y = points[i, 1] - position[1]
        # With odometry a lift may be planned for every frame, so only the cells in the view's wedge are projected.
        if y * first_edge[0] < x * first_edge[1] or y * last_edge[0] > x * last_edge[1]:
            continue
        across, down, range_m = locate_in_view(x, y, HEIGHT_M - position[2], edges)
        if abs(across - 0.5) < abs(places[0, i] - 0.5) and 0 < down < MAX_DOWN and range_m > MIN_RANGE_M:
            slots[i] = slot
            size_bins[i] = _depth_bin(range_m, top - bottom)
            places[0, i] = across
            places[1, i] = down
            places[2, i] = 1 / (range_m * (top - bottom))
