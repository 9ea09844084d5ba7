"""Mounts and lenses as messages."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.frame import Camera
from hyperdum_ros.messages.basics import header, quaternion, xyz
from hyperdum_ros.messages.typestore import make
from hyperdum_ros.rotations import to_quaternion


def transforms(stamp_ns: int, parent: str, poses: Mapping[str, NDArray]) -> Any:
    """From each child's 4 x 4 pose in the parent."""
    edges, head = [], header(stamp_ns, parent)
    for child, pose in poses.items():
        place, rotation = xyz("Vector3", pose[:3, 3].tolist()), quaternion(to_quaternion(pose[:3, :3]))
        transform = make("geometry_msgs/Transform", translation=place, rotation=rotation)
        edges.append(make("geometry_msgs/TransformStamped", header=head, child_frame_id=child, transform=transform))
    return make("tf2_msgs/TFMessage", transforms=edges)


def camera_info(head: Any, camera: Camera) -> Any:
    (width, height), k, d = camera.size, camera.matrix, np.array(camera.distortion or np.zeros(5), float)
    matrices = {"k": k.ravel(), "r": np.eye(3).ravel(), "p": np.c_[k, np.zeros(3)].ravel(), "d": d}
    model = "equidistant" if camera.fisheye else "plumb_bob"
    return make("sensor_msgs/CameraInfo", header=head, width=width, height=height, distortion_model=model, **matrices)
