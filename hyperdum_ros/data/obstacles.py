"""Upright boxes that stop a lidar's beams: walls, vehicles, foliage and phantoms."""

from collections.abc import Sequence
from typing import NamedTuple

import numba
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

BEARING_BINS = 90  # a ray is tested only against the obstacles that reach into its bin


class Obstacle(NamedTuple):
    """A box, whose place is given from the lidar. Its heights are from the road."""

    x_m: float
    y_m: float
    yaw: float
    length_m: float
    width_m: float
    bottom_m: float
    top_m: float
    opacity: float = 1.0  # the share of the beams that it stops
    depth_m: float = 0.0  # how far into it a beam may get, as into foliage


def free_fractions(rays: NDArray, obstacles: Sequence[Obstacle], mount_height_m: float, rng: Generator) -> NDArray:
    """Return the (N,) fraction of each of (N, 3) rays that lies before any obstacle, which is 1 if it meets none."""
    rays = np.ascontiguousarray(rays, np.float32)
    boxes = np.array(obstacles, float).reshape(-1, len(Obstacle._fields))
    bearings = np.arctan2(rays[:, 1], rays[:, 0])
    return _free_fractions(rays, bearings, boxes, float(mount_height_m), rng.random(len(rays)))


@numba.njit(cache=True, error_model="numpy")
def _free_fractions(rays: NDArray, bearings: NDArray, boxes: NDArray, mount_height_m: float, draws: NDArray) -> NDArray:
    candidates, counts = _boxes_by_bearing(boxes)
    cosines = np.cos(boxes[:, 2])
    sines = np.sin(boxes[:, 2])
    fractions = np.ones(len(rays), np.float32)
    for i in range(len(rays)):
        x = rays[i, 0]
        y = rays[i, 1]
        z = rays[i, 2]
        bearing_bin = _bin_of(bearings[i]) % BEARING_BINS
        for candidate in range(counts[bearing_bin]):
            j = candidates[bearing_bin, candidate]
            cos = cosines[j]
            sin = sines[j]
            near, far = _between(boxes[j, 5] - mount_height_m, boxes[j, 6] - mount_height_m, z, 0.0, fractions[i])
            if near >= far:
                continue
            along_m = cos * boxes[j, 0] + sin * boxes[j, 1]
            across_m = cos * boxes[j, 1] - sin * boxes[j, 0]
            near, far = _between(along_m - boxes[j, 3] / 2, along_m + boxes[j, 3] / 2, cos * x + sin * y, near, far)
            near, far = _between(across_m - boxes[j, 4] / 2, across_m + boxes[j, 4] / 2, cos * y - sin * x, near, far)
            if not 0 < near < far:
                continue
            draw = draws[i] * (101 + 37 * j)  # its fractional part is another draw for each box
            draw -= np.floor(draw)
            if draw < boxes[j, 7]:
                depth_m = boxes[j, 8] * draw / boxes[j, 7]
                fractions[i] = min(near + depth_m / np.sqrt(x * x + y * y + z * z), fractions[i])
    return fractions


@numba.njit(cache=True, error_model="numpy", inline="always")
def _between(low_m: float, high_m: float, step_m: float, near: float, far: float) -> tuple[float, float]:
    """Narrow a stretch of a ray, in fractions of it, to where one of its coordinates is between two limits."""
    per_m = 1 / (step_m + 1e-12)
    return max(near, min(low_m * per_m, high_m * per_m)), min(far, max(low_m * per_m, high_m * per_m))


@numba.njit(cache=True, inline="always")
def _bin_of(bearing: float) -> int:
    return int((bearing / (2 * np.pi) + 2) * BEARING_BINS)


@numba.njit(cache=True)
def _boxes_by_bearing(boxes: NDArray) -> tuple[NDArray, NDArray]:
    """Return the (BEARING_BINS, boxes) indices of the boxes that reach into each bin, and their number in each."""
    candidates = np.empty((BEARING_BINS, len(boxes)), np.int64)
    counts = np.zeros(BEARING_BINS, np.int64)
    for j in range(len(boxes)):
        centre = complex(boxes[j, 0], boxes[j, 1])
        corners = centre + np.exp(1j * boxes[j, 2]) * (
            np.array([1, 1, -1, -1]) * boxes[j, 3] / 2 + np.array([1j, -1j, 1j, -1j]) * boxes[j, 4] / 2
        )
        from_centre = np.angle(corners * centre.conjugate())
        first = _bin_of(np.angle(centre) + from_centre.min())
        last = _bin_of(np.angle(centre) + from_centre.max())
        if centre == 0 or from_centre.max() - from_centre.min() >= np.pi:  # it is over or under the lidar
            last = first + BEARING_BINS - 1
        for unwrapped in range(first, last + 1):
            bearing_bin = unwrapped % BEARING_BINS
            candidates[bearing_bin, counts[bearing_bin]] = j
            counts[bearing_bin] += 1
    return candidates, counts
