"""Check that a sensor's mount is one that a vehicle can have."""

from functools import lru_cache

import numpy as np

from hyperdum_ros.frame import Camera

MAX_CAMERA_PITCH_DEG = 80  # a body frame (z up) that is taken for an optical one gives about 90
MAX_CAMERA_DEPTH_M = 0.5  # under the road, whose height is known only to about that


def yaw_deg(camera: Camera) -> float:
    """Return the angle of the optical axis to the left of straight ahead."""
    x, y, _ = camera.pose[:3, 2]
    return np.degrees(np.arctan2(y, x))


def pitch_deg(camera: Camera) -> float:
    """Return the angle of the optical axis above the horizontal."""
    _, _, z = camera.pose[:3, 2]
    return np.degrees(np.arcsin(np.clip(z, -1, 1)))


@lru_cache(maxsize=64)
def camera_mount_problem(camera: Camera) -> str | None:
    """Return why a camera's pose in the ground frame cannot be right, or None if it can."""
    if abs(pitch_deg(camera)) > MAX_CAMERA_PITCH_DEG:
        return "it looks straight up or down, so its frame is probably no optical one (z ahead, y down)"
    height_m = camera.pose[2, 3]
    if height_m < -MAX_CAMERA_DEPTH_M:
        return f"its transform puts it {-height_m:.1f} m under the road"
    return None
