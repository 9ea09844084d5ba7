"""The road's surface in one frame, and the same frame with that surface made flat, as a network expects it."""

from dataclasses import dataclass, fields

import numba
import numpy as np
from numpy import float32 as f32
from numpy.typing import NDArray

from hyperdum_ros.frame import Detection, Frame, Image, box_with
from hyperdum_ros.scene.road_seeds import REACH_M, find_seeds
from hyperdum_ros.scene.road_surface import CELL_M, MAP_SIDE, fit_surface

LEVEL = np.zeros((MAP_SIDE, MAP_SIDE), np.float32)
# The road that a camera sees is sampled at these places in its optical frame.
IN_VIEW_M = np.array([[side * depth_m, 0, depth_m] for depth_m in (10, 20, 30, 40) for side in (-0.3, 0.3)])


@dataclass(frozen=True)
class Ground:
    """The road's surface, in the ground frame.

    Args:
        surface_m: The road's z on a square grid about the origin, by x and then by y.
        flat_scans: The scans in which it was found, by topic, with each point's height above the road as its z.
        near_plane: The a, b and c of the plane z = a x + b y + c on which the vehicle stands.
    """

    surface_m: NDArray
    flat_scans: dict[str, NDArray]
    near_plane: NDArray

    def height_at(self, places: NDArray) -> NDArray:
        """Return the road's z at (N, 2) or (N, 3) places. Beyond the grid, it is that at the edge."""
        on_zero = np.zeros((len(places), 3), np.float32)
        on_zero[:, :2] = places[:, :2]
        return -_flattened(on_zero, self.surface_m)[:, 2]

    def raised(self, flat_points: NDArray) -> NDArray:
        """Return (N, 3) points whose z is a height above the road, in the ground frame."""
        return flat_points + np.outer(self.height_at(flat_points), [0, 0, 1])

    def lowered(self, points: NDArray) -> NDArray:
        """Return (N, 3) points of the ground frame, with their height above the road as their z."""
        return _flattened(packed(points), self.surface_m)

    def flatten(self, frame: Frame) -> "FlatFrame":
        """Return the frame in which this ground was found, with heights above the road as its clouds' z."""
        radars = {topic: self.lowered(targets) for topic, targets in _present(frame.radars)}
        flat = frame.having(self.flat_scans | radars)
        same = {entry.name: getattr(flat, entry.name) for entry in fields(Frame)}
        return FlatFrame(**same, ground=self, measured=frame)


@dataclass(frozen=True, kw_only=True)
class FlatFrame(Frame):
    """A frame whose clouds have the road at z = 0 everywhere. Its cameras and origins are where they really are.

    Args:
        ground: The surface that was taken out.
        measured: The frame as it was before.
    """

    ground: Ground
    measured: Frame

    def published[Box: Detection](self, detections: list[Box]) -> list[Box]:
        """Put detections back onto the slope, and transform them into `frame_id`. They stay upright."""
        centres = self.ground.raised(np.reshape([box.center for box in detections], (-1, 3)))
        on_slope = [box_with(box, center=tuple(xyz)) for box, xyz in zip(detections, centres.tolist(), strict=True)]
        return super().published(on_slope)


def estimate_ground(frame: Frame) -> Ground:
    """Find the road's surface in the frame's scans. With no scan, or no road in it, the road is taken to be level."""
    if frame.has_scan:
        near_plane, seeds = find_seeds(packed(frame.points))
        surface_m = fit_surface(near_plane, seeds)
    else:
        near_plane = np.zeros(3)
        surface_m = LEVEL
    flat_scans = {topic: _flattened(packed(scan), surface_m) for topic, scan in _present(frame.scans)}
    return Ground(surface_m, flat_scans, near_plane)


def flat_image(image: Image, frame: Frame) -> Image:
    """Return one of a frame's images, such that its projection matrix takes the frame's points to their pixels.

    For a `FlatFrame`, the camera's pose is sheared by the plane of the road in its view, so it is no longer rigid.
    """
    if not isinstance(frame, FlatFrame):
        return image
    pose = image.camera.pose
    places = (IN_VIEW_M @ pose[:3, :3].T + pose[:3, 3])[:, :2]
    plane = np.linalg.lstsq(np.c_[places, np.ones(len(places))], frame.ground.height_at(places), rcond=None)[0]
    flat_from_ground = np.eye(4)
    flat_from_ground[2, [0, 1, 3]] = -plane
    return image.moved(flat_from_ground)


def _present(clouds: dict[str, NDArray | None]) -> list[tuple[str, NDArray]]:
    return [(topic, cloud) for topic, cloud in clouds.items() if cloud is not None]


def packed(points: NDArray) -> NDArray:
    """Return the points in the one layout for which the kernels are compiled."""
    return np.require(points, np.float32, ["C_CONTIGUOUS", "WRITEABLE"])


@numba.njit(cache=True, nogil=True)
def _flattened(points: NDArray, surface_m: NDArray) -> NDArray:
    """Return (N, 3) points with their heights above the surface as z."""
    xyz = points.ravel()
    cells = np.empty(len(points), np.uint32)
    for i in range(len(points)):  # on its own, this vectorises
        cells[i] = _cell_of(xyz[3 * i]) * MAP_SIDE + _cell_of(xyz[3 * i + 1])
    flat = np.empty_like(points)
    heights_m = surface_m.ravel()
    for i in range(len(points)):
        flat[i, 0] = points[i, 0]
        flat[i, 1] = points[i, 1]
        flat[i, 2] = points[i, 2] - heights_m[cells[i]]
    return flat


@numba.njit(cache=True, nogil=True, inline="always")
def _cell_of(position_m: f32) -> np.int32:
    cell = (position_m + f32(REACH_M)) * f32(1 / CELL_M)
    cell = cell if cell > 0 else f32(0)  # NaN gives 0 too
    return np.int32(cell if cell < f32(MAP_SIDE - 1) else f32(MAP_SIDE - 1))
