"""Fit a smooth surface to the road's seeds, as a thin plate that bends as little as they allow.

The surface is bilinear between knots, which are closer together near the vehicle. Where there are no seeds, it goes on
as it was.
"""

from functools import cache

import numba
import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.scene.road_seeds import REACH_M

OUTWARD_KNOTS_M = np.array([4, 8, 12.5, 18, 25, 34, 47, REACH_M])
KNOTS_M = np.r_[-OUTWARD_KNOTS_M[::-1], 0, OUTWARD_KNOTS_M]  # along x, and along y
SIDE = len(KNOTS_M)
BANDS = 2 * SIDE + 1  # of the normal equations, in which a knot is tied to those within two rows
CELL_M = 0.4  # of the map of heights
MAP_SIDE = round(2 * REACH_M / CELL_M)

# The weights of the plate's energies, against a seed's squared error.
STIFFNESS_M2 = 10.0
TENSION = 0.01  # which pulls it parallel to the near plane
RIDGE = 1e-6

# A seed that is this far from the first fit has half of its weight in the second. One above it may be on a thing.
ABOVE_SCALE_M = 0.06
BELOW_SCALE_M = 0.3


def fit_surface(plane: NDArray, seeds: NDArray) -> NDArray:
    """Return the road's (MAP_SIDE, MAP_SIDE) float32 heights, by x and then by y, from what `find_seeds` gives."""
    knots, shares = _corners_of(seeds)
    heights_m = seeds[:, 2].copy()
    knot_heights_m = _solve(knots, shares, heights_m, np.ones(len(seeds)))

    errors_m = heights_m - (knot_heights_m[knots] * shares).sum(1)
    scales_m = np.where(errors_m > 0, ABOVE_SCALE_M, BELOW_SCALE_M)
    knot_heights_m = _solve(knots, shares, heights_m, 1 / (1 + (errors_m / scales_m) ** 2))

    on_plane_m = plane[0] * KNOTS_M[:, None] + plane[1] * KNOTS_M + plane[2]
    surface_m = (knot_heights_m.reshape(SIDE, SIDE) + on_plane_m).astype(np.float32)
    along_y = _resample(surface_m.T.copy(), _map_shares())
    return _resample(along_y.T.copy(), _map_shares())


def _solve(knots: NDArray, shares: NDArray, heights_m: NDArray, weights: NDArray) -> NDArray:
    """Return the knots' heights that best fit the weighted seeds."""
    bands = _plate_bands().copy()
    sums = _add_seeds(bands, knots, shares, heights_m, weights)
    return _solve_banded(bands, sums)


@numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _solve_banded(bands: NDArray, values: NDArray) -> NDArray:
    """Solve a positive definite system by Cholesky's method, and overwrite its (N, BANDS) lower bands and (N,) values.

    SciPy's `solveh_banded` takes four times as long.
    """
    size = len(values)
    for i in range(size):
        reach = min(BANDS, size - i)
        root = np.sqrt(bands[i, 0])
        for band in range(reach):
            bands[i, band] /= root
        values[i] /= root
        for below in range(1, reach):
            factor = bands[i, below]
            values[i + below] -= factor * values[i]
            for band in range(reach - below):
                bands[np.uint64(i + below), band] -= factor * bands[i, np.uint64(below + band)]
    for i in range(size - 1, -1, -1):
        for below in range(1, min(BANDS, size - i)):
            values[i] -= bands[i, below] * values[i + below]
        values[i] /= bands[i, 0]
    return values


@cache
def _plate_bands() -> NDArray:
    """Return the (SIDE², BANDS) lower bands of the matrix of the plate's energy."""
    gaps_m = np.diff(KNOTS_M)
    lengths_m = np.convolve(gaps_m, [0.5, 0.5])  # for which each knot stands
    slope = np.diff(np.eye(SIDE), axis=0) / gaps_m[:, None]
    curvature = np.diff(slope, axis=0) / lengths_m[1:-1, None]
    # These are integrals along one axis, of the squared height, slope and curvature.
    level = np.diag(lengths_m)
    sloping = slope.T * gaps_m @ slope
    curving = curvature.T * lengths_m[1:-1] @ curvature

    bending = np.kron(curving, level) + 2 * np.kron(sloping, sloping) + np.kron(level, curving)
    stretching = np.kron(sloping, level) + np.kron(level, sloping)
    energy = STIFFNESS_M2 * bending + TENSION * stretching + RIDGE * np.eye(SIDE * SIDE)
    return np.stack([np.pad(energy.diagonal(-band), (0, band)) for band in range(BANDS)], axis=1)


@cache
def _map_shares() -> NDArray:
    """Return the (SIDE, MAP_SIDE) share that each knot has in each cell of the map, along one axis."""
    centres_m = (np.arange(MAP_SIDE) + 0.5) * CELL_M - REACH_M
    return np.array([np.interp(centres_m, KNOTS_M, only_one) for only_one in np.eye(SIDE)], np.float32)


@numba.njit(cache=True, nogil=True, fastmath=True)
def _resample(by_knot: NDArray, shares: NDArray) -> NDArray:
    """Return `shares.T @ by_knot`. Most shares are zero, so this is faster than BLAS, and it wakes no threads."""
    by_cell = np.zeros((MAP_SIDE, by_knot.shape[1]), np.float32)
    for cell in range(MAP_SIDE):
        for knot in range(SIDE):
            share = shares[knot, cell]
            if share > 0:
                for other in range(by_knot.shape[1]):
                    by_cell[cell, other] += share * by_knot[knot, other]
    return by_cell


@numba.njit(cache=True, nogil=True)
def _corners_of(seeds: NDArray) -> tuple[NDArray, NDArray]:
    """Return the (M, 4) flat indices of the knots around each seed, in rising order, and their bilinear shares."""
    knots = np.empty((len(seeds), 4), np.int64)
    shares = np.empty((len(seeds), 4))
    for i in range(len(seeds)):
        row, along_x = _interval_of(seeds[i, 0])
        column, along_y = _interval_of(seeds[i, 1])
        for corner in range(4):
            knots[i, corner] = (row + corner // 2) * SIDE + column + corner % 2
            shares[i, corner] = (along_x if corner // 2 else 1 - along_x) * (along_y if corner % 2 else 1 - along_y)
    return knots, shares


@numba.njit(cache=True, nogil=True)
def _interval_of(position_m: float) -> tuple[int, float]:
    """Return the knot before a position, and how far that is towards the next knot, from 0 to 1."""
    knot = 0
    for inner in range(1, SIDE - 1):
        knot += KNOTS_M[inner] <= position_m
    return knot, (position_m - KNOTS_M[knot]) / (KNOTS_M[knot + 1] - KNOTS_M[knot])


@numba.njit(cache=True, nogil=True)
def _add_seeds(bands: NDArray, knots: NDArray, shares: NDArray, heights_m: NDArray, weights: NDArray) -> NDArray:
    """Add the seeds to the bands of the normal equations, and return the right-hand side."""
    sums = np.zeros(SIDE * SIDE)
    for i in range(len(knots)):
        for corner in range(4):
            weight = weights[i] * shares[i, corner]
            sums[knots[i, corner]] += weight * heights_m[i]
            for other in range(corner, 4):
                bands[knots[i, corner], knots[i, other] - knots[i, corner]] += weight * shares[i, other]
    return sums
