"""The bird's-eye raster of a cloud. Intensity is left out: its scale differs by maker, and some lidars have none."""

import numba
import numpy as np
from numpy import float32 as f32
from numpy.typing import NDArray

from hyperdum_ros.tasks.detection.layout import RASTER_CHANNELS

FLOOR_M = -2.5
CEILING_M = 4.5
# The first channels say which height slices have a point. The outer two slices reach to the floor and the ceiling.
SLICES = 9
FIRST_SLICE_M = -0.6
SLICE_M = 0.4
COUNT, MEAN_X, MEAN_Y, TOP, BOTTOM, BEARING_X, BEARING_Y = range(SLICES, RASTER_CHANNELS)
FULL_COUNT = 16  # more points than this read the same, so that a denser lidar looks familiar
# A cell's bearing tells which sides of an object the lidar can see. Its length grows with the range, and so tells that.
BEARING_AT_ORIGIN = 0.5
BEARING_PER_M = 0.02


def cell_centres(corner: tuple[float, float] | NDArray, cells: int, cell_m: float) -> NDArray:
    """Return the (cells, cells, 2) x and y of a grid that starts at `corner`. Rows run along x and columns along y."""
    steps = (np.arange(cells) + 0.5) * cell_m
    return np.stack(np.meshgrid(corner[0] + steps, corner[1] + steps, indexing="ij"), axis=-1)


@numba.njit(cache=True, nogil=True, error_model="numpy")
def rasterise(points: NDArray, corner_x: float, corner_y: float, cells: int, cell_m: float) -> NDArray:
    """Return the (RASTER_CHANNELS, cells, cells) raster of (N, 3) points, which is zero where a cell is empty."""
    filled, table = _accumulate(points, f32(corner_x), f32(corner_y), cells, f32(1 / cell_m))
    for slot in range(len(filled)):
        count = table[slot, COUNT]
        table[slot, COUNT] = np.sqrt(min(count / FULL_COUNT, 1.0))
        table[slot, MEAN_X] = 4 * table[slot, MEAN_X] / count - 2  # from -2 to 2 across the cell
        table[slot, MEAN_Y] = 4 * table[slot, MEAN_Y] / count - 2

        row = filled[slot] // np.uint32(cells)
        column = filled[slot] % np.uint32(cells)
        x = corner_x + (row + 0.5) * cell_m
        y = corner_y + (column + 0.5) * cell_m
        scale = BEARING_AT_ORIGIN / (np.sqrt(x * x + y * y) + 1e-3) + BEARING_PER_M
        table[slot, BEARING_X] = x * scale
        table[slot, BEARING_Y] = y * scale

    raster = np.empty((RASTER_CHANNELS, cells * cells), np.float32)
    for channel in range(RASTER_CHANNELS):  # one at a time, so that it is still in the cache when it is filled
        for cell in range(cells * cells):
            raster[channel, cell] = 0
        for slot in range(len(filled)):
            raster[channel, filled[slot]] = table[slot, channel]
    return raster.reshape(RASTER_CHANNELS, cells, cells)


@numba.njit(cache=True, nogil=True)
def _accumulate(points: NDArray, corner_x: f32, corner_y: f32, cells: int, cells_per_m: f32) -> tuple[NDArray, NDArray]:
    """Return the (M,) flat indices of the filled cells, and their (M, RASTER_CHANNELS) slices, sums and extremes.

    A cell's channels lie side by side in this table. In the raster they are far apart, which is slow to add to.
    """
    capacity = min(len(points), cells * cells) + 1
    slot_by_cell = np.zeros(cells * cells, np.uint32)  # slot 0 stands for none
    filled = np.empty(capacity, np.uint32)
    table = np.empty((capacity, RASTER_CHANNELS), np.float32)
    used = 1
    side = f32(cells)
    for i in range(len(points)):
        x_cells = (points[i, 0] - corner_x) * cells_per_m
        y_cells = (points[i, 1] - corner_y) * cells_per_m
        z = points[i, 2]
        is_on_map = (x_cells >= f32(0)) & (x_cells < side) & (y_cells >= f32(0)) & (y_cells < side)
        if not (is_on_map & (z > f32(FLOOR_M)) & (z < f32(CEILING_M))):
            continue
        cell = np.uint32(np.int32(x_cells) * cells + np.int32(y_cells))
        slot = slot_by_cell[cell]
        if slot == 0:
            slot = np.uint32(used)
            used += 1
            slot_by_cell[cell] = slot
            filled[slot] = cell
            for channel in range(RASTER_CHANNELS):
                table[slot, channel] = 0
            table[slot, TOP] = z
            table[slot, BOTTOM] = z
        level = int((z - f32(FIRST_SLICE_M)) * f32(1 / SLICE_M))
        table[slot, np.uint32(min(max(level, 0), SLICES - 1))] = 1
        table[slot, COUNT] += f32(1)
        table[slot, MEAN_X] += x_cells - np.floor(x_cells)
        table[slot, MEAN_Y] += y_cells - np.floor(y_cells)
        table[slot, TOP] = z if z > table[slot, TOP] else table[slot, TOP]
        table[slot, BOTTOM] = z if z < table[slot, BOTTOM] else table[slot, BOTTOM]
    return filled[1:used], table[1:used]
