"""Where each sensor is mounted and how the vehicle moves, from tf2_msgs/TFMessage."""

import re
from bisect import bisect
from collections import defaultdict, deque
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.errors import InputError
from hyperdum_ros.rotations import from_quaternion, from_rotation_vector, rigid, to_rotation_vector
from hyperdum_ros.sensors.streams import DEAD_AFTER_PERIODS, stamp_ns

HISTORY_LENGTH = 2000  # poses of each moving frame: four seconds at the fastest odometry
MAX_EXTRAPOLATION_NS = 150_000_000
MAX_HOLD_NS = 2 * 10**9  # for which the last pose stays valid at most, where they come seldom, as a map's do
MAX_REORDER_NS = 200_000_000  # by which a transform may repeat an earlier stamp, as from a relay
MAX_FRAMES = 2000
MAX_LISTED_FRAMES = 30  # in an error message
MAX_TRANSLATION_M = 1e8
IDENTITY = np.eye(4)
ODOMETRY_FRAME = "odom"  # by REP 105
WORLD_FRAME = re.compile(r"(^|[/_])(odom|map|world|earth|utm)($|_)|^camera_init$", re.IGNORECASE)


class MissingTransformError(InputError):
    """No chain of transforms joins two frames."""


class StaleTransformError(InputError):
    """A chain of transforms joins two frames, but does not reach to the time that is asked for."""


# A frame's translation in its parent, and its quaternion x, y, z, w. It is hashable, so that its matrix can be cached.
type FramePose = tuple[tuple[float, float, float], tuple[float, float, float, float]]


class StampedPose(NamedTuple):
    stamp_ns: int
    pose: FramePose


type PoseHistory = list[StampedPose]  # the oldest first


class TransformTree:
    """A small tf2 buffer that needs no ROS.

    Args:
        fixed: For some frames, a parent and a 4 x 4 pose in it that no message changes.
    """

    def __init__(self, fixed: dict[str, tuple[str, NDArray]] | None = None) -> None:
        self._fixed = fixed or {}
        self._edges: dict[str, tuple[str, FramePose]] = {}  # each frame's parent and latest pose
        # The latest poses of each frame that is not static.
        self._histories = defaultdict[str, deque[StampedPose]](lambda: deque(maxlen=HISTORY_LENGTH))

    @property
    def frames(self) -> list[str]:
        """The names of all known frames, sorted."""
        edges = {**self._edges, **self._fixed}
        parents = {parent for parent, _ in edges.values()}
        return sorted(edges.keys() | parents)

    @property
    def published_frames(self) -> set[str]:
        """The frames that a message has placed."""
        return set(self._edges)

    def add(self, message: Any, static: bool = True) -> None:
        """Add a TFMessage's transforms. Like tf2, leave out one that is not a rigid motion."""
        for edge in message.transforms:
            child = edge.child_frame_id.lstrip("/")
            pose = _pose_of(edge.transform)
            has_room = child in self._edges or len(self._edges) < MAX_FRAMES
            if not has_room or not _is_rigid(pose):
                continue
            self._edges[child] = (edge.header.frame_id.lstrip("/"), pose)
            if not static:
                self._remember(child, StampedPose(stamp_ns(edge), pose))

    def lookup(self, target: str, source: str, at_ns: int | None = None) -> NDArray:
        """Return the 4 x 4 matrix that takes points from `source` to `target`, at a stamp or else the latest one."""
        above_target = self.lineage(target)
        for ancestor, ancestor_from_source in self._ancestors(source, at_ns):
            if ancestor not in above_target:
                continue
            poses = (pose for frame, pose in self._ancestors(target, at_ns) if frame == ancestor)
            ancestor_from_target = next(poses, None)
            if ancestor_from_target is None:  # another thread has just changed the tree
                continue
            if np.isnan(ancestor_from_target + ancestor_from_source).any():
                raise StaleTransformError(f"/tf does not say where '{source}' was in '{target}' at its stamp")
            if ancestor_from_target is IDENTITY:
                return ancestor_from_source.copy()
            return np.linalg.solve(ancestor_from_target, ancestor_from_source)
        known = ", ".join(self.frames[:MAX_LISTED_FRAMES]) or "none"
        raise MissingTransformError(
            f"its frame '{source}' has no transform to '{target}' "
            f"(known frames: {known}). Publish or record /tf_static, or give a rig file"
        )

    def lineage(self, frame: str) -> list[str]:
        """Return a frame and its ancestors, the nearest first."""
        frames = [frame.lstrip("/")]
        while edge := self._fixed.get(frames[-1]) or self._edges.get(frames[-1]):
            parent, _ = edge
            if parent in frames:  # the transforms form a loop
                break
            frames.append(parent)
        return frames

    def is_above(self, frame: str, other: str) -> bool:
        """Tell whether a frame is an ancestor of another."""
        return frame.lstrip("/") in self.lineage(other)[1:]

    def path(self, target: str, source: str) -> set[str] | None:
        """Return the frames whose transforms to their parents join two frames, or None if none do."""
        above_target = set(self.lineage(target))
        above_source = set(self.lineage(source))
        return None if above_target.isdisjoint(above_source) else above_target ^ above_source

    def moves_between(self, target: str, source: str) -> bool:
        """Tell whether a transform between two frames has lately changed."""
        return any(map(_has_moved, self._histories_between(target, source)))

    def reaches(self, target: str, source: str, at_ns: int) -> bool:
        """Tell whether the transforms between two frames have come up to a stamp."""
        return all(history[-1].stamp_ns >= at_ns for history in self._histories_between(target, source) if history)

    def motion(self, base: str, then_ns: int, now_ns: int) -> NDArray | None:
        """Return the 4 x 4 matrix that takes stationary points from `base` at `then_ns` to `base` at `now_ns`.

        It is None if the vehicle did not move, or there is no odometry for both times. Only the nearest moving frame
        counts, because odom is smooth but map jumps.
        """
        for frame, frame_from_base in self._ancestors(base):
            history = self._history(frame)
            if not history:
                continue
            pose_then = _interpolate(history, then_ns)
            pose_now = _interpolate(history, now_ns)
            if pose_then is None or pose_now is None:
                return None
            if np.abs(pose_then - pose_now).max() > 1e-9:
                return np.linalg.solve(pose_now @ frame_from_base, pose_then @ frame_from_base)
            if _has_moved(history):  # so this is odometry at a standstill, and not a mount that is sent on /tf
                return None
        return None

    def vehicle_pose(self, base: str, at_ns: int) -> NDArray | None:
        """Return the 4 x 4 pose of `base` in the odometry frame at a stamp, or None without odometry for that time."""
        odometry = self._find_odometry(base)
        if odometry is None:
            return None
        history, frame_from_base = odometry
        odom_from_frame = _interpolate(history, at_ns)
        return None if odom_from_frame is None else odom_from_frame @ frame_from_base

    def _find_odometry(self, base: str) -> tuple[PoseHistory, NDArray] | None:
        """Return the history of the odometry frame's child, and the 4 x 4 pose of `base` in that child.

        The odometry frame is the one named `odom`, or else the nearest one above `base` in which it has moved.
        """
        nearest_moving = None
        for frame, frame_from_base in self._ancestors(base):
            history = self._history(frame)
            if frame in self._fixed or not history:
                continue
            parent, _ = self._edges[frame]
            if parent.split("/")[-1] == ODOMETRY_FRAME:
                return history, frame_from_base
            if nearest_moving is None and _has_moved(history):
                nearest_moving = (history, frame_from_base)
        return nearest_moving

    def _remember(self, frame: str, latest: StampedPose) -> None:
        history = self._histories[frame]
        if history and latest.stamp_ns < history[-1].stamp_ns - MAX_REORDER_NS:  # time has started again
            history.clear()
        if not history or latest.stamp_ns > history[-1].stamp_ns:
            history.append(latest)

    def _history(self, frame: str) -> PoseHistory:
        """Return a copy of a frame's history, since another thread may add to it."""
        return list(self._histories.get(frame, ()))

    def _histories_between(self, target: str, source: str) -> list[PoseHistory]:
        """Return the history of each transform between two frames, except those that no message changes."""
        return [self._history(frame) for frame in (self.path(target, source) or set()) - self._fixed.keys()]

    def _ancestors(self, frame: str, at_ns: int | None = None) -> Iterator[tuple[str, NDArray]]:
        """Yield a frame and each of its ancestors, the nearest first, each with the frame's 4 x 4 pose in it."""
        lineage = self.lineage(frame)
        pose = IDENTITY
        yield lineage[0], pose
        for child, parent in pairwise(lineage):
            pose = self._pose_in_parent(child, at_ns) @ pose
            yield parent, pose

    def _pose_in_parent(self, frame: str, at_ns: int | None) -> NDArray:
        """Return a frame's 4 x 4 pose in its parent, at a stamp or else the latest one."""
        if frame in self._fixed:
            _, pose = self._fixed[frame]
            return pose
        _, latest = self._edges[frame]
        if at_ns is None:
            return _matrix(latest)
        return _interpolate_or_hold(self._history(frame), latest, at_ns)


def is_world_name(frame: str) -> bool:
    """Tell whether a frame is named like one that is fixed to the ground, such as odom or map."""
    return bool(WORLD_FRAME.search(frame))


def _pose_of(transform: Any) -> FramePose:
    translation = transform.translation
    rotation = transform.rotation
    return (translation.x, translation.y, translation.z), (rotation.x, rotation.y, rotation.z, rotation.w)


def _is_rigid(pose: FramePose) -> bool:
    """Tell whether a pose is finite, with a quaternion of roughly unit length."""
    (x, y, z), (qx, qy, qz, qw) = pose
    return abs(x) + abs(y) + abs(z) < MAX_TRANSLATION_M and 0.5 < abs(qx) + abs(qy) + abs(qz) + abs(qw) < 4


@lru_cache(maxsize=256)
def _matrix(pose: FramePose) -> NDArray:
    translation_m, quaternion = pose
    return rigid(from_quaternion(quaternion), translation_m)


def _has_moved(history: PoseHistory) -> bool:
    return bool(history) and history[0].pose != history[-1].pose


def _interpolate_or_hold(history: PoseHistory, latest: FramePose, at_ns: int) -> NDArray:
    """Return a frame's 4 x 4 pose at a stamp. It is NaN if the frame moves and has no transform near that time."""
    interpolated = _interpolate(history, at_ns)
    if interpolated is not None:
        return interpolated
    if len(history) < 2 or history[0].pose == latest:  # it does not move
        return _matrix(latest)
    interval_ns = history[-1].stamp_ns - history[-2].stamp_ns
    if 0 <= at_ns - history[-1].stamp_ns < min(DEAD_AFTER_PERIODS * interval_ns, MAX_HOLD_NS):
        return _matrix(latest)
    return np.full((4, 4), np.nan)


def _interpolate(history: PoseHistory, at_ns: int) -> NDArray | None:
    """Return the 4 x 4 pose at a stamp, or None if that is too far outside the history to extrapolate."""
    if len(history) == 1 and history[0].stamp_ns == at_ns:
        return _matrix(history[0].pose)
    if len(history) < 2:
        return None
    if not history[0].stamp_ns - MAX_EXTRAPOLATION_NS <= at_ns <= history[-1].stamp_ns + MAX_EXTRAPOLATION_NS:
        return None
    index = bisect(history, at_ns, key=attrgetter("stamp_ns"))
    index = min(max(index, 1), len(history) - 1)  # outside the history, its first or last two poses extrapolate
    start = history[index - 1]
    end = history[index]
    fraction = (at_ns - start.stamp_ns) / (end.stamp_ns - start.stamp_ns)
    return _between(start.pose, end.pose, fraction)


@lru_cache(maxsize=16)  # every sensor of a frame asks for the pose at the frame's stamp
def _between(start: FramePose, end: FramePose, fraction: float) -> NDArray:
    """Return the 4 x 4 pose at that fraction of the way between two."""
    rotation_vector, translation_m = _step(start, end)
    return _matrix(start) @ rigid(from_rotation_vector(rotation_vector * fraction), translation_m * fraction)


@lru_cache(maxsize=16)
def _step(start: FramePose, end: FramePose) -> tuple[NDArray, NDArray]:
    """Return the rotation vector and the translation that lead from one pose to another."""
    start_from_end = np.linalg.solve(_matrix(start), _matrix(end))
    return to_rotation_vector(start_from_end[:3, :3]), start_from_end[:3, 3]
