"""Where the road is. The network expects it at z = 0, and a base frame may be anywhere."""

from collections import deque

import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.rotations import rigid

NEAR_M, FAR_M, VOXEL_M = 2.5, 40.0, 0.7
TRIALS, TOLERANCE_M, MIN_VOXELS = 200, 0.12, 40
UNDER_COST = 0.3  # of a point under the plane, against one on it: a road may have a ditch beside it
LEVEL_TILT, FREE_TILT = np.radians(5), np.radians(50)
ON_GROUND_M = 0.5  # the network has seen base frames up to axle height
MOVED_M, TURNED = 0.25, np.radians(1.5)  # smaller changes are the road's, not the mount's
FIRST_SCANS, THEN_EVERY, REMEMBERED = 5, 50, 21
ASSUMED_LIDAR_HEIGHT_M = 1.8


def find_plane(points: NDArray, level: bool) -> NDArray | None:
    """The road as (nx, ny, nz, h), with n pointing up and n · p + h the height of p. None if none stands out.

    It is the plane with most points on it and fewest under it. Unless `level`, the origin is the lidar's own, which
    is above the road but may be tilted or upside down.
    """
    points = points[:: len(points) // 10_000 + 1]
    range_m = np.linalg.norm(points, axis=1)
    points = points[(range_m > NEAR_M) & (range_m < FAR_M)]
    # One point to a voxel, so that area counts and not the density near the sensor.
    points = points[np.unique(np.floor(points / VOXEL_M) @ [1, 1e3, 1e6], return_index=True)[1]]
    if len(points) < MIN_VOXELS:
        return None
    a, b, c = points[np.random.default_rng(0).integers(len(points), size=(3, 10 * TRIALS))]
    normals = np.cross(b - a, c - a)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-9
    planes = np.c_[normals, -(normals * a).sum(1)]
    planes *= np.sign(planes[:, 2:3] if level else planes[:, 3:])
    planes = planes[
        (np.abs(planes[:, 2]) > np.cos(LEVEL_TILT if level else FREE_TILT)) & (level | (planes[:, 3] > 0.1))
    ][:TRIALS]
    heights = np.einsum("tk,kn->tn", planes[:, :3], np.ascontiguousarray(points.T)) + planes[:, 3:]
    on = np.abs(heights) < TOLERANCE_M
    # A ceiling also has nothing beyond it, so an upside-down lidar has to make the better case.
    merit = (on.sum(1) - UNDER_COST * (heights < -3 * TOLERANCE_M).sum(1)) * np.where(planes[:, 2] > 0, 1, 0.4)
    if not len(merit) or merit.max() < max(MIN_VOXELS / 2, 0.04 * len(points)):
        return None
    road = points[on[merit.argmax()]].astype(float)
    normal = np.linalg.eigh(np.cov(road.T))[1][:, 0]
    normal *= np.sign(normal @ planes[merit.argmax(), :3])
    return np.r_[normal, -normal @ road.mean(0)]


class Ground:
    """The mount is fixed, so a median over scans is taken, and followed only when it has clearly moved."""

    def __init__(self, level: bool) -> None:
        """If `level`, the frame's z is known to be up, and only its height is in question."""
        self._level, self._scans = level, 0
        self._planes: deque[NDArray] = deque(maxlen=REMEMBERED)
        self.plane = np.array([0, 0, 1, 0 if level else ASSUMED_LIDAR_HEIGHT_M])

    @property
    def found(self) -> bool:
        return bool(self._planes)

    def update(self, points: NDArray) -> NDArray | None:
        """The 4 x 4 matrix to a level frame on the road under the origin. None if the frame is one already."""
        if len(points):
            due = len(self._planes) < FIRST_SCANS and self._scans < THEN_EVERY
            if (due or self._scans % THEN_EVERY == 0) and (plane := find_plane(points, self._level)) is not None:
                self._planes.append(plane)
                self._follow()
            self._scans += 1
        if self._level and self.plane[3] == 0:
            return None
        up = self.plane[:3]
        ahead = np.array([1, 0, 0]) - up[0] * up
        ahead /= np.linalg.norm(ahead)
        return rigid([ahead, np.cross(up, ahead), up], [0, 0, self.plane[3]])

    def _follow(self) -> None:
        planes = np.array(self._planes)
        plane = planes[np.abs(planes - np.median(planes, axis=0)).sum(1).argmin()]
        if self._level:
            plane = np.array([0, 0, 1, plane[3] * (abs(plane[3]) > ON_GROUND_M)])
        if len(planes) == 1 or abs(plane[3] - self.plane[3]) > MOVED_M or plane[:3] @ self.plane[:3] < np.cos(TURNED):
            self.plane = plane
