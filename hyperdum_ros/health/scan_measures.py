"""Measure a lidar's scan from where the lidar sits: how many returns it has by bearing, and how far and high they are.

Sectors are counted counterclockwise from straight behind. Heights are above the road.
"""

from dataclasses import dataclass
from functools import cached_property
from statistics import median

import numba
import numpy as np
from numpy import float32 as f32
from numpy.typing import NDArray

from hyperdum_ros.health.airborne import Airborne, measure_airborne
from hyperdum_ros.health.polar import (
    COLUMNS,
    MAX_ROAD_HEIGHT_M,
    ROAD_SLOPE,
    ROAD_TOLERANCE_M,
    SECTORS,
    PolarScan,
    polar_scan,
)
from hyperdum_ros.health.range_noise import range_noise_m

MAX_POINTS = 16_000  # of a larger scan, evenly spaced ones are read
WINDOW_M = 0.5  # nearer returns are from the lidar's window, or from something on it
REACH_PERCENTILE = 90  # over the sectors
END_SHARE = 0.9  # of a sector's reach, beyond which its farthest returns lie

# The road under the vehicle is fitted to the lowest return of each sector in each ring. Farther out, it may be a hill.
FIRST_RING_M = 3.0
RINGS = 6  # of a metre each
MIN_ROAD_CELLS = 30
ROAD_TOLERANCES_M = (0.5, 0.25, 0.12, 0.06, 0.06)  # for each round of the fit
RIDGE = 1e-6  # so that returns in one line have a solution too
MIN_ROAD_SHARE = 0.35  # of the cells

# The beams that point at the road are counted by their slope, from ROAD_SLOPE down.
ROWS = 128
ROW_SLOPE = 0.005

# A false range puts a steep beam's return far under the road, at any bearing and slope.
STEEP_SLOPE = -0.1
STEEP_BANDS = 10
STEEP_BAND_SLOPE = 0.04
MIN_STEEP_RETURNS = 20  # in a sector or a band
MAX_BURIED_SHARE = 0.25  # of a band. With more, the ground does fall away, as beside a bridge.


@dataclass(frozen=True)
class ScanMeasures:
    """What one scan shows of its lidar. The arrays are (SECTORS,) unless they say so. Counts are of the whole scan."""

    mount_height_m: float
    window_returns: int
    returns: NDArray  # from beyond the window
    road_returns: NDArray  # (COLUMNS,) those of them whose beams point down at the road
    row_returns: NDArray  # (ROWS,) the same, by slope
    reach_m: NDArray  # the range of the farthest return
    is_open: NDArray  # whether the farthest returns are all on the road, so that nothing stopped the beams above them
    airborne: Airborne
    buried_share: float  # of the steep beams, those that end far under the road, all over the view
    range_noise_m: float
    road_slope: NDArray | None  # the (2,) rise of the road per metre along x and y, or None if too little of it shows

    @cached_property
    def far_reach_m(self) -> float:
        """How far the lidar sees in the directions in which it sees farthest."""
        reaches_m = np.sort(self.reach_m[self.returns > 0])
        return float(reaches_m[len(reaches_m) * REACH_PERCENTILE // 100]) if len(reaches_m) else 0.0

    @cached_property
    def total_returns(self) -> int:
        return int(self.returns.sum())

    def returns_above(self, slope: float) -> int:
        """Count the returns whose beams point above a slope, or above ROAD_SLOPE if that is lower."""
        rows = max(round((ROAD_SLOPE - slope) / ROW_SLOPE), 0)
        return int(self.total_returns - self.road_returns.sum() + self.row_returns[:rows].sum())


def measure_scan(points: NDArray, origin: NDArray) -> ScanMeasures:
    """Measure (N, 3) points in the ground frame, from a lidar at the (3,) origin."""
    scan = polar_scan(points, origin, MAX_POINTS)
    returns, road_returns, row_returns = _count_returns(scan)
    count = int(returns.sum())
    reach_m, end_height_m, road_reach_m = _reaches(scan)
    lowest = _lowest_returns(scan)
    lowest = lowest[lowest >= 0]
    return ScanMeasures(
        mount_height_m=scan.mount_height_m,
        window_returns=(len(scan.z) - count) * scan.stride,
        returns=returns * scan.stride,
        road_returns=road_returns * scan.stride,
        row_returns=row_returns * scan.stride,
        reach_m=reach_m,
        is_open=(returns > 0) & (end_height_m < MAX_ROAD_HEIGHT_M),
        airborne=measure_airborne(scan, road_reach_m, count),
        buried_share=_buried_share(scan),
        range_noise_m=range_noise_m(points, origin),
        road_slope=_fit_road(np.array([scan.x[lowest], scan.y[lowest], scan.z[lowest]], float)),
    )


def _buried_share(scan: PolarScan) -> float:
    """Return the `buried_share` of `ScanMeasures`: the lesser of its medians over the sectors and over the slopes."""
    steep, buried = _count_steep(scan)
    if not buried.any():
        return 0.0
    by_sector = _shares(buried.sum(axis=1), steep.sum(axis=1))
    by_band = _shares(buried.sum(axis=0), steep.sum(axis=0))
    if not len(by_sector) or not len(by_band) or by_band.max() > MAX_BURIED_SHARE:
        return 0.0
    return min(median(by_sector.tolist()), median(by_band.tolist()))


def _shares(parts: NDArray, wholes: NDArray) -> NDArray:
    is_enough = wholes >= MIN_STEEP_RETURNS
    return parts[is_enough] / wholes[is_enough]


def _fit_road(lowest: NDArray) -> NDArray | None:
    """Return the (2,) slopes of the plane that most of the (3, M) lowest returns lie on, or None if there is none."""
    cell_count = lowest.shape[1]
    if cell_count < MIN_ROAD_CELLS:
        return None
    heights_m = lowest[2]
    plane = np.array([0, 0, np.sort(heights_m)[cell_count // 2]])
    for tolerance_m in ROAD_TOLERANCES_M:
        plane, inliers = _refit_plane(lowest, plane, tolerance_m)
        if inliers < MIN_ROAD_CELLS:
            return None
    return plane[:2] if inliers >= MIN_ROAD_SHARE * cell_count else None


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _refit_plane(points: NDArray, plane: NDArray, tolerance_m: float) -> tuple[NDArray, int]:
    """Fit z = a x + b y + c to those of (3, M) points that are near an earlier plane. Return it, and their number."""
    equations = np.zeros((3, 4))  # the normal equations, with their right-hand side
    inliers = 0
    for i in range(points.shape[1]):
        terms = (points[0, i], points[1, i], 1.0, points[2, i])
        if abs(terms[3] - plane[0] * terms[0] - plane[1] * terms[1] - plane[2]) < tolerance_m:
            inliers += 1
            for row in range(3):
                for column in range(4):
                    equations[row, column] += terms[row] * terms[column]

    for pivot in range(3):  # Gauss-Jordan elimination
        equations[pivot, pivot] += RIDGE
        for row in range(3):
            if row != pivot:
                factor = equations[row, pivot] / equations[pivot, pivot]
                for column in range(4):
                    equations[row, column] -= factor * equations[pivot, column]
    fitted = np.empty(3)
    for row in range(3):
        fitted[row] = equations[row, 3] / equations[row, row]
    return fitted, inliers


@numba.njit(cache=True, nogil=True)
def _lowest_returns(scan: PolarScan) -> NDArray:
    """Return the index of the lowest return in each sector of each ring, or -1 where there is none."""
    lowest = np.full(SECTORS * RINGS, -1)
    for i in range(len(scan.z)):
        ring = scan.range_m[i] - FIRST_RING_M
        if 0 <= ring < RINGS:
            cell = scan.columns[i] * SECTORS // COLUMNS * RINGS + int(ring)
            if lowest[cell] < 0 or scan.z[i] < scan.z[lowest[cell]]:
                lowest[cell] = i
    return lowest


@numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _count_returns(scan: PolarScan) -> tuple[NDArray, NDArray, NDArray]:
    """Return the `returns`, `road_returns` and `row_returns` of `ScanMeasures`, among the points that are read."""
    returns = np.zeros(SECTORS, np.int64)
    road_returns = np.zeros(COLUMNS, np.int64)
    row_returns = np.zeros(ROWS, np.int64)
    for i in range(len(scan.z)):
        range_m = scan.range_m[i]
        z = scan.z[i]
        if range_m * range_m + z * z < f32(WINDOW_M * WINDOW_M):
            continue
        returns[scan.columns[i] * SECTORS // COLUMNS] += 1
        if z < f32(ROAD_SLOPE) * range_m:
            road_returns[scan.columns[i]] += 1
            row = (f32(ROAD_SLOPE) - z / max(range_m, f32(1e-3))) * f32(1 / ROW_SLOPE)
            if 0 <= row < ROWS:
                row_returns[int(row)] += 1
    return returns, road_returns, row_returns


@numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _reaches(scan: PolarScan) -> tuple[NDArray, NDArray, NDArray]:
    """Return each sector's reach, the height of the highest return there, and how far each column shows the road."""
    reach_m = np.zeros(SECTORS, np.float32)
    end_height_m = np.zeros(SECTORS, np.float32)
    road_reach_m = np.zeros(COLUMNS, np.float32)
    for i in range(len(scan.z)):
        column = scan.columns[i]
        sector = column * SECTORS // COLUMNS
        reach_m[sector] = max(reach_m[sector], scan.range_m[i])
        if abs(scan.z[i] + scan.mount_height_m) < ROAD_TOLERANCE_M:
            road_reach_m[column] = max(road_reach_m[column], scan.range_m[i])
    for i in range(len(scan.z)):
        sector = scan.columns[i] * SECTORS // COLUMNS
        if scan.range_m[i] > f32(END_SHARE) * reach_m[sector]:
            end_height_m[sector] = max(end_height_m[sector], scan.z[i] + scan.mount_height_m)
    return reach_m, end_height_m, road_reach_m


@numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _count_steep(scan: PolarScan) -> tuple[NDArray, NDArray]:
    """Count the returns of the steep beams, and those that are far under the road, both as (SECTORS, STEEP_BANDS)."""
    steep = np.zeros((SECTORS, STEEP_BANDS), np.int32)
    buried = np.zeros((SECTORS, STEEP_BANDS), np.int32)
    buried_z = -scan.mount_height_m - max(scan.mount_height_m, 1.0)
    for i in range(len(scan.z)):
        band = (f32(STEEP_SLOPE) - scan.z[i] / max(scan.range_m[i], f32(WINDOW_M))) * f32(1 / STEEP_BAND_SLOPE)
        if 0 <= band < STEEP_BANDS:
            sector = scan.columns[i] * SECTORS // COLUMNS
            steep[sector, int(band)] += 1
            if scan.z[i] < buried_z:
                buried[sector, int(band)] += 1
    return steep, buried
