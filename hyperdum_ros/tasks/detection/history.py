"""The last second's scans, which show the head more sides of what stands still, and the trail of what moves."""

from collections import deque
from collections.abc import Collection
from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.frame import NO_POINTS, Frame, move_points
from hyperdum_ros.scene.ego_motion import EgoMotion
from hyperdum_ros.scene.ground import packed

MIN_SPACING_S = 0.25  # scans that are closer in time show little that is new
MIN_HEIGHT_M = 0.3  # lower points are the road
VOXEL_M = 0.4  # one point is kept of each voxel, so that every lidar's history looks alike
VOXELS = (400, 400, 7)  # along x, y and z
MAX_POINTS = 6500  # of one scan, so that a second's fit in a GPU engine's smallest buffer


class _KeptScan(NamedTuple):
    stamp_ns: int
    topics: frozenset[str]  # of the lidars that gave it
    pose: NDArray  # 4 x 4, of its ground frame in the odometry frame
    points: NDArray  # (N, 3) flattened


class ScanHistory:
    """Keeps a few of a drive's flattened scans for `span_s`. Without odometry it cannot align any.

    No gate weights these scans. So they are forgotten as soon as one of their lidars is missing or no longer nominal,
    and what a sensor saw never stands in for what it cannot see.
    """

    def __init__(self, span_s: float) -> None:
        self._span_ns = span_s * 1e9
        self._scans: deque[_KeptScan] = deque()  # the oldest first
        self._motion = EgoMotion()
        self._frame: Frame | None = None  # the latest
        if span_s:
            thinned(NO_POINTS)  # so that no frame waits for the kernel to load

    def advance(self, frame: Frame) -> NDArray:
        """Take the drive's next flattened frame, and return the earlier scans as (N, 3) points in its ground frame."""
        self._frame = frame
        is_continuous = self._motion.is_later(frame)
        if self._motion.step(frame) is None or not is_continuous:
            self._scans.clear()
        self._forget_unless([topic for topic, scan in frame.scans.items() if scan is not None])
        while self._scans and frame.stamp_ns - self._scans[0].stamp_ns > self._span_ns:
            self._scans.popleft()

        pose = frame.ground_pose
        if pose is None or not self._scans:
            return NO_POINTS
        ground_from_odometry = np.linalg.inv(pose)
        clouds = []
        for scan in self._scans:
            now_from_then = ground_from_odometry @ scan.pose
            now_from_then[2] = [0, 0, 1, 0]  # a height above the road does not change as the vehicle moves
            clouds.append(move_points(scan.points, now_from_then))
        return np.concatenate(clouds)

    def remember(self, nominal: Collection[str]) -> None:
        """Keep the latest frame's scans of the `nominal` lidars, if it is time for another."""
        self._forget_unless(nominal)
        frame = self._frame
        if frame is None or frame.ground_pose is None or not self._span_ns:
            return
        is_too_soon = self._scans and frame.stamp_ns - self._scans[-1].stamp_ns < MIN_SPACING_S * 1e9
        scans = {topic: scan for topic, scan in frame.scans.items() if scan is not None and topic in nominal}
        if scans and not is_too_soon:
            points = thinned(np.concatenate(list(scans.values())))
            self._scans.append(_KeptScan(frame.stamp_ns, frozenset(scans), frame.ground_pose, points))

    def _forget_unless(self, trusted: Collection[str]) -> None:
        self._scans = deque(scan for scan in self._scans if scan.topics.issubset(trusted))


def thinned(points: NDArray) -> NDArray:
    """Return what a history keeps of (N, 3) flattened points."""
    kept = _one_of_each_voxel(packed(points))
    if len(kept) <= MAX_POINTS:
        return kept
    return kept[np.linspace(0, len(kept) - 1, MAX_POINTS).astype(int)]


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
