"""sensor_msgs/CameraInfo to a calibration."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.errors import InputError
from hyperdum_ros.frame import Camera

COEFFICIENTS = {"plumb_bob": 5, "rational_polynomial": 8, "equidistant": 4}


def decode_camera(info: Any, base_from_camera: NDArray, rectified: bool) -> Camera:
    """The calibration of the raw or rectified image, over the region of interest and before any binning."""
    pose, distortion = base_from_camera, np.array(info.d, float)
    matrix = np.reshape(info.p, (3, 4)) if rectified else np.reshape(info.k, (3, 3))
    finite = np.isfinite(matrix).all() and np.isfinite(distortion).all()
    if not (finite and min(matrix[0, 0], matrix[1, 1], info.width, info.height) > 0):
        raise InputError("its CameraInfo has no focal length or size; calibrate the camera")
    if rectified:
        # The second camera of a stereo pair carries its baseline in P, and shares the first one's frame.
        pose = pose.copy()
        pose[:3, 3] -= pose[:3, :3] @ np.linalg.solve(
            np.triu(matrix[:, :3]) + np.diag([0, 0, 1 - matrix[2, 2]]), matrix[:, 3]
        )
    fisheye = info.distortion_model == "equidistant" and not rectified
    coefficients: tuple[float, ...] = ()
    if fisheye or (distortion.any() and not rectified):
        if info.distortion_model not in COEFFICIENTS:
            raise InputError(f"its distortion model is '{info.distortion_model}'; use one of {', '.join(COEFFICIENTS)}")
        count = 4 if fisheye else 14  # OpenCV's longest model begins with each of the shorter ones
        coefficients = tuple(np.r_[distortion, np.zeros(count)][:count].tolist())
    roi = info.roi
    intrinsics = matrix[0, 0], matrix[1, 1], matrix[0, 2] - roi.x_offset, matrix[1, 2] - roi.y_offset
    size = roi.width or info.width, roi.height or info.height
    return Camera(size, intrinsics, tuple(pose.ravel().tolist()), coefficients, fisheye)
