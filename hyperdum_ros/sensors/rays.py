"""A scan's returns as rays from the lidar, thinned out for measures that need not read them all."""

import numba
import numpy as np
from numpy.typing import NDArray


def sample_rays(points: NDArray, origin: NDArray, max_points: int) -> tuple[NDArray, int]:
    """Return evenly spaced ones of (N, 3) points as (3, M) float32 rays from the (3,) origin, and their stride.

    Points that are not finite are left out.
    """
    stride = len(points) // max_points + 1
    stride |= 1  # odd, or it would skip whole beams of an interleaved cloud
    rays, count = _finite_rays(points, origin.astype(np.float32), stride)
    return np.ascontiguousarray(rays[:, :count]), stride


@numba.njit(cache=True, nogil=True)
def _finite_rays(points: NDArray, origin: NDArray, stride: int) -> tuple[NDArray, int]:
    rays = np.empty((3, (len(points) + stride - 1) // stride), np.float32)
    origin_x, origin_y, origin_z = origin
    count = np.uint64(0)
    for i in range(rays.shape[1]):
        x = points[np.uint64(i * stride), 0] - origin_x
        y = points[np.uint64(i * stride), 1] - origin_y
        z = points[np.uint64(i * stride), 2] - origin_z
        rays[0, count] = x
        rays[1, count] = y
        rays[2, count] = z
        count += np.uint64(np.isfinite(x + y + z))
    return rays, int(count)
