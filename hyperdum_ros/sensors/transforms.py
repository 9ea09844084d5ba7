"""Where each sensor is mounted, from tf2_msgs/TFMessage."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from hyperdum_ros.errors import InputError


class MissingTransformError(InputError):
    """No chain of transforms joins two frames."""


class TransformTree:
    def __init__(self) -> None:
        self._parents: dict[str, tuple[str, NDArray]] = {}

    def add(self, message: Any) -> None:
        """Keep each child's latest transform. Like tf2, leave out one that is no rigid motion."""
        for edge in message.transforms:
            q, t = edge.transform.rotation, edge.transform.translation
            quaternion, translation = np.array([q.x, q.y, q.z, q.w]), np.array([t.x, t.y, t.z])
            if np.isfinite(translation).all() and 0.5 < np.linalg.norm(quaternion) < 2:
                matrix = np.eye(4)
                matrix[:3, :3], matrix[:3, 3] = Rotation.from_quat(quaternion).as_matrix(), translation
                self._parents[edge.child_frame_id.lstrip("/")] = edge.header.frame_id.lstrip("/"), matrix

    def lookup(self, target: str, source: str) -> NDArray:
        """The 4 x 4 matrix that takes points from `source` to `target`."""
        above_target = self._ancestors(target)
        for frame, frame_from_source in self._ancestors(source).items():
            if frame in above_target:
                return np.linalg.solve(above_target[frame], frame_from_source)
        known = sorted({*self._parents, *(parent for parent, _ in self._parents.values())})
        raise MissingTransformError(
            f"its frame '{source}' has no transform to '{target}' (frames on /tf_static: {', '.join(known) or 'none'}). "
            "Publish or record /tf_static, or choose another base frame"
        )

    def _ancestors(self, frame: str) -> dict[str, NDArray]:
        frame = frame.lstrip("/")
        chain = {frame: np.eye(4)}
        while (edge := self._parents.get(frame)) and edge[0] not in chain:
            chain[edge[0]] = edge[1] @ chain[frame]
            frame = edge[0]
        return chain
