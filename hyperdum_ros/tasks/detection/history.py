"""The last second's scans, which show the head more sides of what stands still, and the trail of what moves."""

from collections import deque
from collections.abc import Collection
from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.frame import NO_POINTS, Frame, move_points
from hyperdum_ros.scene.ground import packed

MIN_SPACING_S = 0.25  # scans that are closer in time show little that is new
MIN_HEIGHT_M = 0.3  # lower points are the road
VOXEL_M = 0.4  # one point is kept of each voxel, so that every lidar's history looks alike
VOXELS = (400, 400, 7)  # along x, y and z
MAX_POINTS = 6500  # of one scan, so that a second's fit in a GPU engine's smallest buffer


class _KeptScan(NamedTuple):
    stamp_ns: int
    frame_id: str
    pose: NDArray  # 4 x 4, of its ground frame in the odometry frame
    points: NDArray  # (N, 3) flattened


class ScanHistory:
    """Keeps a few of a drive's flattened scans for `span_s`. Without odometry it cannot align any."""

    def __init__(self, span_s: float) -> None:
        self._span_ns = span_s * 1e9
        self._scans: deque[_KeptScan] = deque()  # the oldest first

    def points(self, frame: Frame) -> NDArray:
        """Return the earlier scans as (N, 3) points in a frame's ground frame.

        A frame with no scan gets none, so that a blind lidar never seems to see.
        """
        pose = frame.ground_pose
        self._forget_for(frame)
        if pose is None or not frame.has_scan or not self._scans:
            return NO_POINTS
        ground_from_odometry = np.linalg.inv(pose)
        clouds = []
        for scan in self._scans:
            now_from_then = ground_from_odometry @ scan.pose
            now_from_then[2] = [0, 0, 1, 0]  # a height above the road does not change as the vehicle moves
            clouds.append(move_points(scan.points, now_from_then))
        return np.concatenate(clouds)

    def remember(self, frame: Frame, nominal: Collection[str]) -> None:
        """Keep the scans of a flattened frame's `nominal` lidars. No gate weights them later, so no others are kept."""
        pose = frame.ground_pose
        self._forget_for(frame)
        is_too_soon = self._scans and frame.stamp_ns - self._scans[-1].stamp_ns < MIN_SPACING_S * 1e9
        if pose is None or is_too_soon or not self._span_ns:
            return
        scans = [scan for topic, scan in frame.scans.items() if scan is not None and topic in nominal]
        if not scans:
            return
        points = _one_of_each_voxel(packed(scans[0] if len(scans) == 1 else np.concatenate(scans)))
        if len(points) > MAX_POINTS:
            points = points[np.linspace(0, len(points) - 1, MAX_POINTS).astype(int)]
        self._scans.append(_KeptScan(frame.stamp_ns, frame.frame_id, pose, points))

    def _forget_for(self, frame: Frame) -> None:
        """Drop the scans that are too old, and all of them if the clock has jumped back or the frame has changed."""
        if self._scans and (self._scans[-1].stamp_ns >= frame.stamp_ns or self._scans[-1].frame_id != frame.frame_id):
            self._scans.clear()
        while self._scans and frame.stamp_ns - self._scans[0].stamp_ns > self._span_ns:
            self._scans.popleft()


@numba.njit(cache=True, nogil=True)
def _one_of_each_voxel(points: NDArray) -> NDArray:
    """Return the first of the (N, 3) flattened points in each voxel above the road."""
    is_taken = np.zeros(VOXELS, np.bool_)
    kept = np.empty((len(points), 3), np.float32)
    count = 0
    for index in range(len(points)):
        i = points[index, 0] / VOXEL_M + VOXELS[0] / 2
        j = points[index, 1] / VOXEL_M + VOXELS[1] / 2
        k = (points[index, 2] - MIN_HEIGHT_M) / VOXEL_M
        if 0 <= k < VOXELS[2] and 0 <= i < VOXELS[0] and 0 <= j < VOXELS[1] and not is_taken[int(i), int(j), int(k)]:
            is_taken[int(i), int(j), int(k)] = True
            for axis in range(3):
                kept[count, axis] = points[index, axis]
            count += 1
    return kept[:count].copy()
