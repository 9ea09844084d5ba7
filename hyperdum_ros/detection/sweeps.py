"""One lidar's or radar's cloud as that sensor sees it, all round. Its faults show there, and not from above."""

import numba
import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.hdc.spec import sector_of

SECTORS = 24  # counterclockwise from straight behind, as `sector_of` counts them
ROWS, COLUMNS = 32, 8 * SECTORS
LOWEST_SLOPE, SLOPE_STEP = -0.47, 0.02
ROAD_ROWS = 21  # those 3 degrees or more under the horizon: whatever the scene, their beams meet something
COUNT, NEAREST, FARTHEST, HEIGHT, ROUGHNESS, SHORTFALL = range(6)
SWEEP_CHANNELS = 6
OWN_BODY_M = 1.2
MAX_POINTS = 48_000  # of a larger scan, evenly spaced ones are read
FEW_RETURNS = 20.0  # in a sector: a shortfall among so few says little
RADAR_ROW_M = 2.5
# Fewer targets show no fault, and a side radar that faces a wall would pass for a fading one. So the gate is shown
# what a sound, sparse radar reports between two kerbs.
FEW_TARGETS = 32
PLAIN_TARGETS = np.array([(x, y, 0) for x in range(4, 64, 3) for y in (-6, 6)])


def make_sweep(points: NDArray, origin: NDArray, usual: NDArray | None = None) -> tuple[NDArray, NDArray]:
    """A (SWEEP_CHANNELS, ROWS, COLUMNS) map, and the (SECTORS,) counts of returns from under the horizon.

    `usual` is those counts while the lidar is sound. Without it, nothing is known to be missing.
    """
    step = len(points) // MAX_POINTS + 1 | 1  # odd, or it would skip whole beams of an interleaved cloud
    sweep, returns = _sweep(points, origin.astype(np.float32), step)
    if usual is not None:
        sweep[SHORTFALL] = np.repeat(4 * np.maximum(usual - returns, 0) / (usual + FEW_RETURNS), COLUMNS // SECTORS)
    return sweep, returns


def radar_sweep(targets: NDArray, origin: NDArray) -> tuple[NDArray, NDArray]:
    """A (1, ROWS, COLUMNS) map by range and azimuth, since many radars measure no height, and counts by sector."""
    rays = targets - origin
    x, y, _ = (rays if len(rays) >= FEW_TARGETS else PLAIN_TARGETS).T
    row = np.minimum(np.hypot(x, y) / RADAR_ROW_M, ROWS - 1).astype(int)
    counts = np.bincount(row * COLUMNS + sector_of(x, y, COLUMNS), minlength=ROWS * COLUMNS).reshape(1, ROWS, COLUMNS)
    return np.log1p(3 * counts, dtype=np.float32), np.bincount(
        sector_of(rays[:, 0], rays[:, 1], SECTORS), minlength=SECTORS
    )


@numba.njit(cache=True, nogil=True, fastmath=True)
def _sweep(points: NDArray, origin: NDArray, step: int) -> tuple[NDArray, NDArray]:
    x0, y0, z0 = origin
    cells = np.zeros((ROWS, COLUMNS, 5), np.float32)  # count, least and most range, sums of z and of its square
    for i in range(0, len(points), step):
        x, y, z = points[i, 0] - x0, points[i, 1] - y0, points[i, 2]
        range_m = np.sqrt(x * x + y * y)
        row = ((z - z0) / max(range_m, OWN_BODY_M) - LOWEST_SLOPE) / SLOPE_STEP
        if range_m > OWN_BODY_M and 0 <= row < ROWS:
            lean = min(abs(x), abs(y)) / max(abs(x), abs(y))
            angle = lean * (np.pi / 4 + 0.273 * (1 - lean))  # its arctangent, to a quarter of a degree
            angle = np.pi / 2 - angle if abs(y) > abs(x) else angle
            angle = np.copysign(np.pi - angle if x < 0 else angle, y)
            cell = cells[int(row), min(int((angle + np.pi) * (COLUMNS / 2 / np.pi)), COLUMNS - 1)]
            cell[1] = min(cell[1], range_m) if cell[0] else range_m
            cell[0], cell[2], cell[3], cell[4] = cell[0] + 1, max(cell[2], range_m), cell[3] + z, cell[4] + z * z
    sweep, returns = np.zeros((SWEEP_CHANNELS, ROWS, COLUMNS), np.float32), np.zeros(SECTORS, np.float32)
    for row in range(ROWS):
        for column in range(COLUMNS):
            count, nearest_m, farthest_m, total, squares = cells[row, column]
            if count:
                height_m = total / count
                sweep[COUNT, row, column] = 1 + 0.25 * np.sqrt(min(count, 36))
                sweep[NEAREST, row, column] = np.log(nearest_m / 10)
                sweep[FARTHEST, row, column] = 2 * np.sqrt(1 - nearest_m / farthest_m + 1e-6)
                sweep[HEIGHT, row, column] = min(max(height_m, -3), 3)
                sweep[ROUGHNESS, row, column] = 4 * min(max(squares / count - height_m * height_m, 0), 0.3) ** 0.25
                returns[column * SECTORS // COLUMNS] += count * step * (row < ROAD_ROWS)
    return sweep, returns
