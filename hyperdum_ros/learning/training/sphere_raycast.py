"""Cast a real lidar's beams at an added object, to get the returns and the shadow that it would have had.

The work is done in a frame at the lidar whose x axis points at the object. There, a ray has the direction
(1, tangent, slope), and a point's depth is its x. The object is drawn into a depth image over tangent and slope.
"""

import numba
import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.tasks.detection.boxes import HEIGHT, LENGTH, WIDTH, YAW, X, Y

WINDOW_RAD = 2 * np.pi / 64  # the beams in one such window of azimuth stand for the lidar's in every direction
MIN_DEPTH_M = 0.7
MAX_BEAM_DIVERGENCE_RAD = 0.001
PIXEL_M = 0.035  # of a depth image, at the object
MAX_IMAGE_SIDE = 128  # pixels
NO_HIT_M = 1e9
ROAD_HEIGHT_M = 0.3  # lower points hide nothing, and an object may stand on them
MAX_POINTS_INSIDE = 1  # of the real scan, within an object's box
# A real return hides what lies this far beside, above and below it, as a tangent and as a slope.
OCCLUDER_HALF_WIDTH = 0.004
OCCLUDER_HALF_HEIGHT = 0.012
DEPTH, TANGENT, SLOPE = range(3)  # the columns of a ray


def beam_pattern(rays: NDArray) -> NDArray:
    """Return the (M, 2) azimuths within a window, and the slopes, of a scan's (N, 3) points relative to its lidar.

    They are from the window in which most beams near the horizon have a return.
    """
    azimuth = np.arctan2(rays[:, 1], rays[:, 0]) + np.pi
    slope = rays[:, 2] / (np.hypot(*rays[:, :2].T) + 1e-3)
    window = (azimuth / WINDOW_RAD).astype(int)
    is_near_horizon = np.abs(slope) < 0.06
    best_window = np.bincount(window, weights=0.2 + is_near_horizon).argmax()
    is_chosen = window == best_window
    return np.c_[azimuth[is_chosen] % WINDOW_RAD, slope[is_chosen]].astype(float)


@numba.njit(cache=True, nogil=True, fastmath=True)
def scan_spheres(
    points: NDArray,
    is_unoccluded: NDArray,
    origin: NDArray,
    beams: NDArray,
    spheres: NDArray,
    box: NDArray,
    divergence: float,
    phase: float,
) -> tuple[NDArray, NDArray]:
    """Cast the lidar's beams at an object that is set into a flattened scan.

    Args:
        points: (N, 3) the scan.
        is_unoccluded: (N,) in which the points in the object's shadow are set to False.
        origin: (3,) the lidar's position.
        beams: (M, 2) from `beam_pattern`.
        spheres: (S, 5) the object at its place.
        box: (7,) its box.
        divergence: From 0 to 1, how wide the beams are.
        phase: From 0 to 1, where in its window the beam pattern starts.

    Returns:
        The (K, 3) places at which beams meet the object, and (K,) whether each returns, since nothing nearer stops
        it. There are none if the object cannot stand there.
    """
    nothing = (np.zeros((0, 3)), np.zeros(0, np.bool_))
    range_m = np.hypot(box[X] - origin[0], box[Y] - origin[1]) + 1e-6
    cos = (box[X] - origin[0]) / range_m
    sin = (box[Y] - origin[1]) / range_m
    discs = _discs(spheres, origin, cos, sin, MAX_BEAM_DIVERGENCE_RAD * range_m * divergence)
    if discs[:, DEPTH].min() < MIN_DEPTH_M:
        return nothing
    radii = discs[:, 3]
    low = np.array([(discs[:, TANGENT] - radii).min(), (discs[:, SLOPE] - radii).min()])
    high = np.array([(discs[:, TANGENT] + radii).max(), (discs[:, SLOPE] + radii).max()])
    rays, indices = _rays_between(points, is_unoccluded, origin, cos, sin, low[0], high[0])
    if not len(rays) or _is_occupied(points, indices, box):
        return nothing

    pixel = max(PIXEL_M / range_m, (high - low).max() / MAX_IMAGE_SIDE)
    depths_m = _depth_image(discs, low, high, pixel)
    occluders_m = _occluder_image(rays, origin[2], depths_m, low, pixel)

    window_starts = np.arange(low[0] - phase * WINDOW_RAD, high[0], WINDOW_RAD)
    hits = np.empty((len(window_starts) * len(beams), 3))
    returns = np.empty(len(hits), np.bool_)
    count = 0
    for window_start in window_starts:
        for k in range(len(beams)):
            tangent = window_start + beams[k, 0]
            slope = beams[k, 1]
            depth_m = _depth_at(depths_m, low, pixel, tangent, slope)
            if depth_m < NO_HIT_M:
                hits[count] = (depth_m * (cos - tangent * sin), depth_m * (sin + tangent * cos), depth_m * slope)
                returns[count] = depth_m < _depth_at(occluders_m, low, pixel, tangent, slope)
                count += 1
    if not returns[:count].any():
        return nothing

    for i in range(len(rays)):
        if rays[i, DEPTH] > _depth_at(depths_m, low, pixel, rays[i, TANGENT], rays[i, SLOPE]):
            is_unoccluded[indices[i]] = False
    return hits[:count] + origin, returns[:count]


@numba.njit(cache=True, nogil=True, fastmath=True)
def _discs(spheres: NDArray, origin: NDArray, cos: float, sin: float, widening_m: float) -> NDArray:
    """Return each sphere's depth, tangent and slope, and then its radius as a tangent."""
    discs = np.empty((len(spheres), 4))
    for i in range(len(spheres)):
        x = spheres[i, 0] - origin[0]
        y = spheres[i, 1] - origin[1]
        depth_m = max(x * cos + y * sin, 1e-3)
        radius_m = spheres[i, 3] + widening_m
        discs[i] = (depth_m, (y * cos - x * sin) / depth_m, (spheres[i, 2] - origin[2]) / depth_m, radius_m / depth_m)
    return discs


@numba.njit(cache=True, nogil=True, fastmath=True)
def _depth_image(discs: NDArray, low: NDArray, high: NDArray, pixel: float) -> NDArray:
    """Return the nearest depth by tangent and slope, from the (2,) `low` corner to the `high` one."""
    depths_m = np.full((int((high[0] - low[0]) / pixel) + 1, int((high[1] - low[1]) / pixel) + 1), NO_HIT_M)
    for depth_m, tangent, slope, radius in discs:
        column = (tangent - low[0]) / pixel
        row = (slope - low[1]) / pixel
        reach = max(radius / pixel, 0.71)  # so that the smallest disc still covers a pixel's centre
        for i in range(max(int(column - reach), 0), min(int(column + reach) + 1, depths_m.shape[0])):
            for j in range(max(int(row - reach), 0), min(int(row + reach) + 1, depths_m.shape[1])):
                squared_bulge = reach * reach - (i + 0.5 - column) ** 2 - (j + 0.5 - row) ** 2
                if squared_bulge > 0:
                    depths_m[i, j] = min(depths_m[i, j], depth_m * (1 - pixel * np.sqrt(squared_bulge)))
    return depths_m


@numba.njit(cache=True, nogil=True, fastmath=True, inline="always")
def _depth_at(depths_m: NDArray, low: NDArray, pixel: float, tangent: float, slope: float) -> float:
    column = (tangent - low[0]) / pixel
    row = (slope - low[1]) / pixel
    if 0 <= column < depths_m.shape[0] and 0 <= row < depths_m.shape[1]:
        return depths_m[int(column), int(row)]
    return NO_HIT_M


@numba.njit(cache=True, nogil=True, fastmath=True)
def _rays_between(
    points: NDArray, is_unoccluded: NDArray, origin: NDArray, cos: float, sin: float, low: float, high: float
) -> tuple[NDArray, NDArray]:
    """Return the (K, 3) rays of the unoccluded points whose tangents lie between two values, and their (K,) indices."""
    is_between = np.empty(len(points), np.bool_)
    xyz = points.ravel()
    for i in range(len(points)):  # with no branch, this vectorises
        x = xyz[3 * i] - origin[0]
        y = xyz[3 * i + 1] - origin[1]
        ahead = x * cos + y * sin
        left = y * cos - x * sin
        is_between[i] = (left > low * ahead) & (left < high * ahead) & is_unoccluded[i]
    indices = np.flatnonzero(is_between)
    rays = np.empty((len(indices), 3))
    for k in range(len(indices)):
        i = int(indices[k])
        x = points[i, 0] - origin[0]
        y = points[i, 1] - origin[1]
        ahead = x * cos + y * sin
        rays[k] = (ahead, (y * cos - x * sin) / ahead, (points[i, 2] - origin[2]) / ahead)
    return rays, indices


@numba.njit(cache=True, nogil=True, fastmath=True)
def _is_occupied(points: NDArray, indices: NDArray, box: NDArray) -> bool:
    """Tell whether the points at those indices show that something already stands within the box."""
    cos = np.cos(box[YAW])
    sin = np.sin(box[YAW])
    inside = 0
    for i in indices:
        x = points[i, 0] - box[X]
        y = points[i, 1] - box[Y]
        is_over_footprint = abs(x * cos + y * sin) < box[LENGTH] / 2 and abs(y * cos - x * sin) < box[WIDTH] / 2
        if is_over_footprint and ROAD_HEIGHT_M < points[i, 2] < box[HEIGHT]:
            inside += 1
    return inside > MAX_POINTS_INSIDE


@numba.njit(cache=True, nogil=True, fastmath=True)
def _occluder_image(rays: NDArray, lidar_height_m: float, depths_m: NDArray, low: NDArray, pixel: float) -> NDArray:
    """Return the nearest depth of the scan's own returns above the road, in the pixels of the object's depth image."""
    occluders_m = np.full(depths_m.shape, NO_HIT_M)
    half_width = OCCLUDER_HALF_WIDTH / pixel
    half_height = OCCLUDER_HALF_HEIGHT / pixel
    farthest_m = np.where(depths_m < NO_HIT_M, depths_m, 0).max()
    for k in range(len(rays)):
        depth_m, tangent, slope = rays[k, DEPTH], rays[k, TANGENT], rays[k, SLOPE]
        if depth_m > farthest_m or slope * depth_m + lidar_height_m < ROAD_HEIGHT_M:
            continue
        column = (tangent - low[0]) / pixel
        row = (slope - low[1]) / pixel
        for i in range(max(int(column - half_width), 0), min(int(column + half_width + 1), depths_m.shape[0])):
            for j in range(max(int(row - half_height), 0), min(int(row + half_height + 1), depths_m.shape[1])):
                occluders_m[i, j] = min(occluders_m[i, j], depth_m)
    return occluders_m
