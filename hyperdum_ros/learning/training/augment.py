"""Augmentations that make a few drives look like many rigs. None of them is a fault."""

from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from hyperdum_ros.frame import move_points
from hyperdum_ros.learning.training.examples import CameraImage, RadarCloud
from hyperdum_ros.rotations import turn
from hyperdum_ros.tasks.detection.boxes import corners
from hyperdum_ros.tasks.detection.cylindrical_images import CylindricalView

LIDAR_HEIGHT_M = 1.75
BEAM_WIDTH = 0.008  # as a slope
MAX_CROP_SHARE = 0.18  # at each edge of an image
BAD_ODOMETRY_SHARE = 0.08
MAX_MISALIGNMENT_RAD = 0.05  # about three degrees


def random_yaw_and_mirror(rng: Generator) -> NDArray:
    """Return a 3 x 3 matrix that mirrors y half of the time, and then rotates about z by any angle."""
    rotation = turn(rng.uniform(-np.pi, np.pi))
    return rotation * [1, rng.choice([-1, 1]), 1]


def random_transform(rng: Generator) -> tuple[NDArray, NDArray]:
    """Return a 3 x 3 matrix that mirrors, rotates, scales and tilts a scene, and a (3,) shift in height."""
    matrix = random_yaw_and_mirror(rng)
    matrix *= rng.uniform(0.93, 1.07)
    matrix[2, :2] = rng.normal(0, 0.003, 2)  # what flattening leaves of a sloping road
    matrix[2, 2] *= rng.uniform(0.94, 1.06)
    shift_m = np.array([0, 0, rng.normal(0, 0.07)])
    return matrix, shift_m


def transform_boxes(boxes: NDArray, matrix: NDArray, shift_m: NDArray) -> NDArray:
    """Return (N, 7) boxes after a 3 x 3 matrix and a shift. They stay upright."""
    centres = boxes[:, :3] @ matrix.T + shift_m
    scale = np.hypot(*matrix[0, :2])
    sizes = boxes[:, 3:6] * [scale, scale, matrix[2, 2]]
    headings = np.c_[np.cos(boxes[:, 6]), np.sin(boxes[:, 6])] @ matrix[:2, :2].T
    return np.c_[centres, sizes, np.arctan2(headings[:, 1], headings[:, 0])]


def vary_lidar(points: NDArray, rng: Generator) -> NDArray:
    """Return (N, 3) points as a rig with a sparser lidar, or with two lidars, might have seen them."""
    if rng.random() < 0.12:
        return _add_second_lidar(points, rng)
    if rng.random() < 0.3:
        points = _drop_beams(points, rng)
    if rng.random() < 0.4:
        points = drop_points(points, (0.3, 1), rng)
    return points


def drop_points(points: NDArray, kept_share_range: tuple[float, float], rng: Generator) -> NDArray:
    """Keep a random share of the points, which is drawn from that range. A share over 1 keeps all."""
    draws = rng.random(len(points), np.float32)
    return points.compress(draws < rng.uniform(*kept_share_range), 0)


def _drop_beams(points: NDArray, rng: Generator) -> NDArray:
    """Keep the points on fewer, evenly spaced beams."""
    slope = (points[:, 2] - LIDAR_HEIGHT_M) / (np.hypot(points[:, 0], points[:, 1]) + 1e-3)
    spacing = rng.uniform(0.014, 0.035)
    phase = (slope / spacing + rng.random()) % 1
    return points.compress(phase < BEAM_WIDTH / spacing, 0)


def _add_second_lidar(points: NDArray, rng: Generator) -> NDArray:
    """Add a noisy copy of the points, as from a second lidar that is slightly misaligned."""
    misalignment_m = rng.normal(0, [0.06, 0.06, 0.12])
    second = points + misalignment_m.astype(np.float32) + 0.03 * rng.standard_normal(points.shape, np.float32)
    return np.concatenate([points, second])


def vary_history(history: NDArray, kept_share: float, rng: Generator) -> NDArray:
    """Return the (N, 3) earlier scans, as imperfect odometry would have placed them.

    They are thinned, as those of a lidar with `kept_share` of the returns would be, which still fill most voxels.
    """
    history = drop_points(history, (0.4 * kept_share**0.5, 1.4 * kept_share**0.5), rng)
    error = 25 if rng.random() < BAD_ODOMETRY_SHARE else 1
    matrix = np.eye(4)
    matrix[:3, :3] = turn(rng.normal(0, 0.002 * error))
    matrix[:2, 3] = rng.normal(0, 0.05 * error, 2)
    return move_points(history, matrix)


def add_roof(points: NDArray, centre: NDArray, rng: Generator) -> NDArray:
    """Add returns from a roof or from branches over a random rectangle about the (2,) centre."""
    half_size_m = rng.uniform(1, [12, 5])
    count = int(np.prod(half_size_m) * rng.uniform(3, 30))
    in_plane = rng.uniform(-1, 1, (count, 2)) * half_size_m
    heights_m = rng.uniform(2.3, 4) + np.abs(rng.normal(0, rng.choice([0.05, 0.5]), count))
    roof = np.c_[in_plane, heights_m] @ turn(rng.uniform(0, np.pi)) + [*(centre + rng.normal(0, 3, 2)), 0]
    return np.concatenate([points, roof], dtype=np.float32)


def vary_radar(radar: RadarCloud, rng: Generator) -> NDArray:
    """Return the (N, 3) targets as a radar with far fewer of them, or with no elevation, might have reported them."""
    yaw_error = rng.normal(0, 0.005)
    rays = (radar.targets - radar.origin) @ turn(yaw_error)
    if rng.random() < 0.25:  # it measures no elevation
        rays = rays[np.abs(rays[:, 2]) < 2.5] * [1, 1, 0]
    is_sparse = rng.random() < 0.4
    kept_share = np.exp(rng.uniform(-3.5, 0)) if is_sparse else rng.uniform(0.7, 1.3)
    rays = rays[rng.random(len(rays)) < kept_share]
    return (rays + radar.origin).astype(np.float32)


def reframe(camera: CameraImage, rng: Generator) -> CameraImage:
    """Crop the image, mirror it half of the time, and add a slight calibration error to its view."""
    height, width = camera.pixels.shape[:2]
    left, right, top, bottom = (rng.uniform(0, MAX_CROP_SHARE, 4) * [width, width, height, height]).astype(int)
    pixels = cv2.resize(camera.pixels[top : height - bottom, left : width - right], (width, height))

    view = camera.view
    azimuth_error, slope_error = rng.normal(0, 0.006, 2)
    azimuths = view.left + np.array([left / width, 1 - right / width]) * (view.right - view.left) + azimuth_error
    slopes = view.top + np.array([top / height, 1 - bottom / height]) * (view.bottom - view.top) + slope_error
    if rng.random() < 0.5:
        pixels = cv2.flip(pixels, 1)
        azimuths = azimuths[::-1]
    view = replace(view, left=azimuths[0], right=azimuths[1], top=slopes[0], bottom=slopes[1])
    return camera._replace(pixels=pixels, view=view)


def misalign(view: CylindricalView, rng: Generator) -> CylindricalView:
    """Return the view as if the camera had been turned on its mount: in yaw, and half of the time in pitch too."""
    yaw, pitch = rng.uniform(-MAX_MISALIGNMENT_RAD, MAX_MISALIGNMENT_RAD, 2)
    view = replace(view, left=view.left + yaw, right=view.right + yaw)
    if rng.random() < 0.5:
        view = replace(view, top=view.top + pitch, bottom=view.bottom + pitch)
    return view


def erase(camera: CameraImage, boxes: NDArray) -> CameraImage:
    """Return the image with each of the (N, 7) boxes painted over by the pixels to its left."""
    pixels = camera.pixels.copy()
    height, width = pixels.shape[:2]
    for box in boxes[is_in_view(camera.view, boxes[:, :3])]:
        across, down, _ = camera.view.locate(corners(box))
        columns = _pixel_span(across, width)
        rows = _pixel_span(down, height)
        shifted = np.roll(pixels[rows], columns.stop - columns.start, axis=1)
        pixels[rows, columns] = shifted[:, columns]
    return camera._replace(pixels=pixels)


def is_in_view(view: CylindricalView, points: NDArray) -> NDArray:
    """Tell which of (N, 3) points lie between the image's left and right edges."""
    across, _, _ = view.locate(points)
    return np.abs(across - 0.5) < 0.5


def _pixel_span(positions: NDArray, size: int) -> slice:
    """Return the pixels that cover positions, which run from 0 to 1 over `size` pixels."""
    start = max(int(positions.min() * size), 0)
    stop = max(int(positions.max() * size) + 1, 0)
    return slice(start, stop)


def recolour(pixels: NDArray, rng: Generator) -> NDArray:
    """Return the image with another camera's tone curve, exposure, white balance and saturation."""
    gamma = np.exp(rng.normal(0, 0.25))
    log_exposure = rng.normal(0, 0.2)
    log_white_balance = rng.normal(0, 0.06, 3)
    curves = np.linspace(0, 1, 256)[:, None] ** gamma * np.exp(log_exposure + log_white_balance)
    pixels = cv2.LUT(pixels, np.clip(255 * curves, 0, 255).astype(np.uint8)[None])
    saturation = rng.uniform(0.3, 1.4)
    return cv2.transform(pixels, saturation * np.eye(3) + (1 - saturation) / 3)
