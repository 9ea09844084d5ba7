"""Find the returns that hang in the air. A surface stops the neighbouring beams too, and a flake or a drop does not.

A return's *company* is the share of the returns from around its direction that are at about its range.
"""

from typing import NamedTuple

import numba
import numpy as np
from numpy import float32 as f32
from numpy.typing import NDArray

from hyperdum_ros.health.polar import COLUMNS, MAX_ROAD_HEIGHT_M, SECTORS, PolarScan

# The grid of bearing, slope and the logarithm of range.
ROWS = 32
ROW_SLOPE = 0.04
NEAREST_M = 1.5
FARTHEST_M = 15.0
SHELLS = 40
SHELL_LOG_STEP = float(np.log(FARTHEST_M / NEAREST_M) / SHELLS)  # each is 6% farther than the last

MAX_LONE_COMPANY = 0.05
CLOSE_M = 5.0  # leaves are seldom so close, and most drops that give an echo are

# Spray is denser than snow, and as dense as leaves. But it hangs low over the lanes, and the road shows beyond it.
MAX_THIN_COMPANY = 0.15
SPRAY_HEIGHTS_M = (0.8, 2.5)
LANES_HALF_WIDTH_M = 5.5
ROAD_BEYOND_FACTOR = 1.3


class Airborne(NamedTuple):
    """How much of a scan hangs in the air. The shares are of the returns that are read."""

    lone_share: float
    close_share: float  # lone and close
    close_sectors: int  # in how many those are
    spray_share: float


def measure_airborne(scan: PolarScan, road_reach_m: NDArray, count: int) -> Airborne:
    """Measure a scan of `count` returns, in which the road shows as far as the (COLUMNS,) `road_reach_m`."""
    lone, close_by_sector, spray = _count_kinds(scan, *_thin_returns(scan), road_reach_m)
    count = max(count, 1)
    close_sectors = int(np.count_nonzero(close_by_sector))
    return Airborne(lone / count, close_by_sector.sum() / count, close_sectors, spray / count)


@numba.njit(cache=True, nogil=True)
def _count_kinds(
    scan: PolarScan, indices: NDArray, company: NDArray, road_reach_m: NDArray
) -> tuple[int, NDArray, int]:
    """Count the thin returns that are lone, those that are also close by sector, and those that are like spray."""
    lone = 0
    close_by_sector = np.zeros(SECTORS, np.int64)
    spray = 0
    for index, i in enumerate(indices):
        if company[index] <= MAX_LONE_COMPANY:
            lone += 1
            if scan.range_m[i] < CLOSE_M:
                close_by_sector[scan.columns[i] * SECTORS // COLUMNS] += 1
        is_low = SPRAY_HEIGHTS_M[0] < scan.z[i] + scan.mount_height_m < SPRAY_HEIGHTS_M[1]
        is_over_road = road_reach_m[scan.columns[i]] > ROAD_BEYOND_FACTOR * scan.range_m[i]
        if is_low and is_over_road and abs(scan.y[i]) < LANES_HALF_WIDTH_M:
            spray += 1
    return lone, close_by_sector, spray


@numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _thin_returns(scan: PolarScan) -> tuple[NDArray, NDArray]:
    """Return the indices of the returns above the road that have at most MAX_THIN_COMPANY, and their company."""
    # Both grids have a border, so that every cell has neighbours.
    by_direction = np.zeros((COLUMNS + 2, ROWS + 2), np.int32)
    by_cell = np.zeros((COLUMNS + 2, ROWS + 2, SHELLS + 2), np.uint16)
    candidates = np.empty((len(scan.z), 3), np.uint32)
    candidate_count = 0
    for i in range(len(scan.z)):
        range_m = scan.range_m[i]
        row = scan.z[i] / (range_m * f32(ROW_SLOPE)) + f32(ROWS // 2)
        if not (range_m > NEAREST_M and 0 <= row < ROWS):
            continue
        by_direction[scan.columns[i] + 1, int(row) + 1] += 1
        if range_m >= FARTHEST_M:
            continue
        shell = min(int(np.log(range_m / f32(NEAREST_M)) / f32(SHELL_LOG_STEP)), SHELLS - 1)
        by_cell[scan.columns[i] + 1, int(row) + 1, shell + 1] += 1
        if scan.z[i] + scan.mount_height_m > MAX_ROAD_HEIGHT_M:
            candidates[candidate_count, 0] = i
            candidates[candidate_count, 1] = int(row)
            candidates[candidate_count, 2] = shell
            candidate_count += 1

    indices = np.empty(candidate_count, np.int64)
    company = np.empty(candidate_count)
    count = 0
    for index in range(candidate_count):
        column = scan.columns[candidates[index, 0]]
        near_row = candidates[index, 1]
        near_shell = candidates[index, 2]
        around = 0
        others = -1  # the return itself is in the grid too
        for next_column in range(3):
            for next_row in range(3):
                around += by_direction[column + next_column, near_row + next_row]
                for next_shell in range(3):
                    others += by_cell[column + next_column, near_row + next_row, near_shell + next_shell]
        if others <= MAX_THIN_COMPANY * around:
            indices[count] = candidates[index, 0]
            company[count] = others / around
            count += 1
    return indices[:count], company[:count]
