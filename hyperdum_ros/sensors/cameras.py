"""Decode sensor_msgs/CameraInfo into a calibration."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.errors import InputError
from hyperdum_ros.frame import Camera

# ROS's own names come first. The others are what calibration tools and drivers call the same formulas.
PINHOLE_MODELS = ("plumb_bob", "rational_polynomial", "radtan")
FISHEYE_MODELS = ("equidistant", "fisheye", "kannala_brandt")
DISTORTION_MODELS = (*PINHOLE_MODELS, *FISHEYE_MODELS)
FISHEYE_COEFFICIENTS = 4
PINHOLE_COEFFICIENTS = 14  # OpenCV's longest model, which begins with each of the shorter ones


def decode_camera(info: Any, base_from_camera: NDArray, rectified: bool) -> Camera:
    """Return the calibration of the raw or the rectified image, over the region of interest and before any binning."""
    matrix = np.reshape(info.p, (3, 4)) if rectified else np.reshape(info.k, (3, 3))
    distortion = np.array(info.d, float)
    fx = matrix[0, 0]
    fy = matrix[1, 1]
    is_finite = np.isfinite(matrix).all() and np.isfinite(distortion).all()
    if not is_finite or min(fx, fy, info.width, info.height) <= 0:
        raise InputError("its CameraInfo has no focal length or size; calibrate the camera")

    pose = _with_stereo_baseline(base_from_camera, matrix) if rectified else base_from_camera
    roi = info.roi
    return Camera(
        size=(roi.width or info.width, roi.height or info.height),
        intrinsics=(fx, fy, matrix[0, 2] - roi.x_offset, matrix[1, 2] - roi.y_offset),
        base_from_camera=tuple(pose.ravel().tolist()),
        distortion=() if rectified else _padded_coefficients(info.distortion_model, distortion),
        fisheye=not rectified and info.distortion_model in FISHEYE_MODELS,
    )


def _with_stereo_baseline(base_from_camera: NDArray, projection: NDArray) -> NDArray:
    """Return the 4 x 4 pose, shifted by the translation in the 3 x 4 matrix P.

    The second camera of a stereo pair shares the first one's frame, and carries its baseline in P.
    """
    # A triangular matrix with a 1 in its last corner is invertible, whatever else P holds.
    intrinsic_matrix = np.triu(projection[:, :3]) + np.diag([0, 0, 1 - projection[2, 2]])
    translation_m = np.linalg.solve(intrinsic_matrix, projection[:, 3])
    pose = base_from_camera.copy()
    pose[:3, 3] -= pose[:3, :3] @ translation_m
    return pose


def _padded_coefficients(model: str, distortion: NDArray) -> tuple[float, ...]:
    """Return as many distortion coefficients as OpenCV takes, or none for an ideal pinhole camera."""
    is_fisheye = model in FISHEYE_MODELS
    if not is_fisheye and not distortion.any():
        return ()
    if model not in DISTORTION_MODELS:
        raise InputError(f"its distortion model is '{model}'; use one of {', '.join(DISTORTION_MODELS)}")
    count = FISHEYE_COEFFICIENTS if is_fisheye else PINHOLE_COEFFICIENTS
    padded = distortion.tolist() + [0.0] * count
    return tuple(padded[:count])
