"""Any camera's image as a cylindrical image: an upright, undistorted band of the horizon around the camera.

A slope is a height over a range on the ground. In stored names, a cylindrical image is a `strip`.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import cv2
import numba
import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from hyperdum_ros.frame import Camera, Image
from hyperdum_ros.sensors.images import reduction
from hyperdum_ros.tasks.detection.layout import Layout

# Road users appear between these slopes.
MIN_SLOPE = -0.35
MAX_SLOPE = 0.2
MAX_HALF_ANGLE_RAD = np.radians(75)
MIN_RANGE_M = 1e-3  # so that a slope is always finite
NO_MOTION = np.eye(4).tobytes()
YAW_STEP_RAD = 0.004  # to which the vehicle's turn is rounded
MAP_STEP = 4  # pixels of the cylindrical image between exact projections; a lens is smooth in between
# An image's centre, and the middle of each of its edges, as shares of its width and height.
CENTRE_AND_EDGES = np.array([[0.5, 0.5], [0, 0.5], [1, 0.5], [0.5, 0], [0.5, 1]])


@dataclass(frozen=True)
class CylindricalView:
    """Where a cylindrical image looks. Its columns are evenly spaced in azimuth, and its rows in slope."""

    position: tuple[float, float, float]  # of the camera, in the base frame
    left: float  # azimuths of the edges, in radians
    right: float
    top: float  # slopes of the edges
    bottom: float

    def locate(self, points: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """Return how far across and down the image (N, 3) points lie, from 0 to 1 inside it, and their ground range."""
        x, y, z = (points - self.position).T
        return locate_in_view(x, y, z, self.edges)

    @property
    def edges(self) -> tuple[float, float, float, float]:
        """Its left, right, top and bottom."""
        return float(self.left), float(self.right), float(self.top), float(self.bottom)


@register_jitable
def locate_in_view(x: Any, y: Any, z: Any, edges: tuple[float, float, float, float]) -> tuple[Any, Any, Any]:
    """Do the work of `CylindricalView.locate` for offsets from the camera: arrays, or in a kernel single numbers."""
    left, right, top, bottom = edges
    range_m = np.maximum(np.sqrt(x * x + y * y), MIN_RANGE_M)
    from_centre_rad = _wrap_angle(np.arctan2(y, x) - (left + right) / 2)
    across = 0.5 + from_centre_rad / (right - left)
    down = (z / range_m - top) / (bottom - top)
    return across, down, range_m


@register_jitable
def _wrap_angle(angle_rad: NDArray) -> NDArray:
    return angle_rad - 2 * np.pi * np.floor(angle_rad / (2 * np.pi) + 0.5)


@lru_cache(maxsize=64)
def view_of(camera: Camera) -> CylindricalView:
    """Return the part of a camera's field of view that its cylindrical image shows."""
    x, y, z = camera.rays(CENTRE_AND_EDGES * camera.size - 0.5).T
    centre_rad = np.arctan2(y[0], x[0])
    from_centre_rad = np.clip(_wrap_angle(np.arctan2(y, x) - centre_rad), -MAX_HALF_ANGLE_RAD, MAX_HALF_ANGLE_RAD)

    slopes = z / np.maximum(np.hypot(x, y), MIN_RANGE_M)
    top = min(slopes.max(), MAX_SLOPE)
    bottom = max(slopes.min(), MIN_SLOPE)
    if top <= bottom:  # a camera that does not see the horizon is still monitored for faults
        top = slopes.max()
        bottom = slopes.min()
    return CylindricalView(
        position=tuple(camera.pose[:3, 3]),
        left=centre_rad + from_centre_rad.max(),
        right=centre_rad + from_centre_rad.min(),
        top=top,
        bottom=bottom,
    )


def view_at_stamp(image: Image) -> CylindricalView:
    """Return where the cylindrical image looked, in the base frame at the frame's stamp.

    The vehicle's motion is rounded to well under a cell, so that a steady drive keeps its cached lift table.
    """
    return _moved_view(image.camera, np.asarray(image.motion, float).tobytes())


@lru_cache(maxsize=64)  # a frame asks for each view several times
def _moved_view(camera: Camera, motion_bytes: bytes) -> CylindricalView:
    view = view_of(camera)
    if motion_bytes == NO_MOTION:
        return view
    motion = np.frombuffer(motion_bytes).reshape(4, 4)
    shift_m = (motion[:3] @ [*view.position, 1] - view.position).round(1)
    yaw = round(np.arctan2(motion[1, 0], motion[0, 0]) / YAW_STEP_RAD) * YAW_STEP_RAD
    return replace(view, position=tuple(view.position + shift_m), left=view.left + yaw, right=view.right + yaw)


@lru_cache(maxsize=64)
def cylindrical_map(camera: Camera, layout: Layout) -> tuple[int, NDArray]:
    """Return the factor by which to shrink the image, and the (2, H, W) x and y to sample in the shrunk one."""
    view = view_of(camera)
    azimuths = view.left + _coarse_shares(layout.strip_width) * (view.right - view.left)
    slopes = view.top + _coarse_shares(layout.strip_height) * (view.bottom - view.top)
    azimuth, slope = np.meshgrid(azimuths, slopes)
    points = np.stack([np.cos(azimuth), np.sin(azimuth), slope], axis=-1) + view.position
    coarse_pixels = camera.project(points.reshape(-1, 3)).reshape(*azimuth.shape, 2)
    pixels = cv2.resize(coarse_pixels, None, fx=MAP_STEP, fy=MAP_STEP)[MAP_STEP:-MAP_STEP, MAP_STEP:-MAP_STEP]

    factor = reduction(camera.size[0], layout.strip_width)
    last_pixel = np.array(camera.size) // factor - 1
    shrunk_pixels = np.clip(np.nan_to_num((pixels + 0.5) / factor - 0.5), 0, last_pixel)
    return factor, np.ascontiguousarray(shrunk_pixels.transpose(2, 0, 1), np.float32)


def _coarse_shares(size: int) -> NDArray:
    """Return where the exact projections lie along a side, as shares of it. One lies beyond each end."""
    return (np.arange(-1, size // MAP_STEP + 1) + 0.5) * MAP_STEP / size


@lru_cache(maxsize=64)
def cylindrical_grid(camera: Camera, layout: Layout) -> NDArray:
    """Return the map as PyTorch's `grid_sample` takes it: (H, W, 2), from -1 to 1 across the shrunk image."""
    factor, pixels = cylindrical_map(camera, layout)
    shrunk_size = np.array(camera.size) // factor
    grid = ((2 * pixels.transpose(1, 2, 0) + 1) / shrunk_size - 1).astype(np.float32, order="C")
    grid.flags.writeable = False  # so that an engine uploads it only once
    return grid


def blank_cylindrical_image(layout: Layout) -> NDArray:
    """Return the black image that stands for a missing camera."""
    return np.zeros((layout.strip_height, layout.strip_width, 3), np.uint8)


def make_cylindrical_image(image: Image, layout: Layout) -> NDArray:
    """Return the (strip_height, strip_width, 3) uint8 BGR cylindrical image of a camera's image."""
    factor, (x, y) = cylindrical_map(image.camera, layout)
    pixels = image.pixels
    if factor > 1:
        width, height = (side // factor for side in image.camera.size)
        pixels = cv2.resize(pixels[: height * factor, : width * factor], (width, height), interpolation=cv2.INTER_AREA)
    return _sample_bilinear(pixels, x, y)


def _sample_bilinear(pixels: NDArray, x: NDArray, y: NDArray) -> NDArray:
    """Read a (height, width, 3) image at (rows, columns) positions. Beyond its edge, the edge's pixels repeat.

    OpenCV 4, which ROS needs, rounds positions to a 32nd of a pixel, and OpenCV 5 and the GPU do not. That is enough
    to move a camera's uncertainty, so `cv2.remap` is not used.
    """
    words = cv2.cvtColor(pixels, cv2.COLOR_BGR2BGRA).view(np.uint32).ravel()
    height, width = pixels.shape[:2]
    sampled = _sample_words(words, width, height, x, y)
    return cv2.cvtColor(sampled.view(np.uint8).reshape(*x.shape, 4), cv2.COLOR_BGRA2BGR)


@numba.njit(cache=True, nogil=True, fastmath={"contract"})
def _sample_words(words: NDArray, width: int, height: int, x: NDArray, y: NDArray) -> NDArray:
    """Do the work of `_sample_bilinear` on a flat image, in which each pixel is one 32-bit word."""
    rows, columns = x.shape
    sampled = np.empty((rows, columns), np.uint32)
    corners = np.empty((4, columns), np.uint32)
    for row in range(rows):
        for column in range(columns):
            left = min(int(x[row, column]), width - 1)
            top = min(int(y[row, column]), height - 1)
            right = min(left + 1, width - 1)
            bottom = min(top + 1, height - 1)
            corners[0, column] = words[np.uint64(top * width + left)]
            corners[1, column] = words[np.uint64(top * width + right)]
            corners[2, column] = words[np.uint64(bottom * width + left)]
            corners[3, column] = words[np.uint64(bottom * width + right)]
        for column in range(columns):  # on its own, this vectorises
            across = x[row, column] - np.floor(x[row, column])
            down = y[row, column] - np.floor(y[row, column])
            word = np.int32(0)
            for shift in range(0, 24, 8):
                upper = _blend(_colour(corners[0, column], shift), _colour(corners[1, column], shift), across)
                lower = _blend(_colour(corners[2, column], shift), _colour(corners[3, column], shift), across)
                word |= np.int32(np.rint(_blend(upper, lower, down))) << shift
            sampled[row, column] = word
    return sampled


@numba.njit(cache=True, nogil=True)
def _colour(word: np.uint32, shift: int) -> np.float32:
    return np.float32(np.int32(word >> shift & 0xFF))


@numba.njit(cache=True, nogil=True, fastmath={"contract"})
def _blend(first: np.float32, second: np.float32, share: np.float32) -> np.float32:
    return first + share * (second - first)
