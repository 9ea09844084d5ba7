"""A recorded scan as another lidar, on another mount and in other traffic, might have seen it. None of this is a fault.

A ray here is a point relative to the lidar, and its slope is its height over its horizontal range.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from hyperdum_ros.data.obstacles import free_fractions
from hyperdum_ros.learning.training.augment import random_yaw_and_mirror
from hyperdum_ros.learning.training.examples import Example
from hyperdum_ros.learning.training.lidar_scenes import close_obstacles
from hyperdum_ros.rotations import from_rotation_vector, turn
from hyperdum_ros.sensors.rays import sample_rays
from hyperdum_ros.tasks.detection.range_images import MAX_POINTS

DENSE_SCAN_POINTS = 12_000  # a scan with fewer has no beams to spare
SLOPE_BANDS = 256
ROCKING_SHARE = 0.3
MAX_ROCKING_RAD = 0.075  # a little over four degrees
HILL_SHARE = 0.15
MAX_GRADE = 0.12
OPEN_COUNTRY_SHARE = 0.12


class LidarScan(NamedTuple):
    rays: NDArray  # (N, 3) float32
    origin: NDArray  # (3,)

    @property
    def points(self) -> NDArray:
        return self.rays + np.tile(self.origin.astype(np.float32), (len(self.rays), 1))  # faster than broadcasting


def recorded_scan(example: Example) -> LidarScan:
    """Return those of the example's measured points that a range image reads."""
    rays, _ = sample_rays(example.measured_points, example.origin, MAX_POINTS)
    return LidarScan(np.ascontiguousarray(rays.T), example.origin)


def on_random_rig(scan: LidarScan, is_dense: bool, rng: Generator) -> LidarScan:
    """Return the scan as a random lidar on a random mount might have seen it. Only a dense one may lose beams.

    The same seed must give the same rig for every frame, so all draws that depend on the number of points come last.
    """
    x, y, z = np.ascontiguousarray(scan.rays.T)
    range_m = np.sqrt(x * x + y * y) + 1e-3
    slope = z / range_m
    is_kept = _in_random_field_of_view(x, y, range_m, slope, rng)
    if rng.random() < 0.45 and is_dense:
        is_kept &= _on_fewer_beams(slope, rng)

    is_low = rng.random() < 0.12  # as on a robot
    scale = rng.uniform(0.3, 0.85) if is_low else rng.uniform(0.85, 1.3)
    matrix = scale * random_yaw_and_mirror(rng)
    matrix[2, :2] = scale * rng.normal(0, 0.015, 2)  # a tilt
    matrix[2, 2] *= rng.uniform(0.75, 1.35)  # another spacing of the beams
    if rng.random() < 0.2:
        is_kept &= _outside_beam_gaps(slope, rng)
    has_second_lidar = rng.random() < 0.15
    second_offset_m = rng.normal(0, [0.03, 0.03, 0.04])
    kept_share = rng.uniform(0.4, 2)
    noise_m = rng.uniform(0, 0.025)

    if kept_share < 1:
        is_kept &= rng.random(len(x), np.float32) < kept_share
    relative_error = noise_m * rng.standard_normal(is_kept.sum(), np.float32) / range_m[is_kept].clip(1)
    rays = scan.rays.compress(is_kept, axis=0) * (1 + relative_error)[:, None]
    if has_second_lidar:  # every other point is from a second lidar, which is slightly misaligned
        rays[::2] = rays[::2] @ turn(0.003) + second_offset_m
    return LidarScan(rays @ matrix.T.astype(np.float32), scan.origin * [1, 1, matrix[2, 2]])


def _in_random_field_of_view(x: NDArray, y: NDArray, range_m: NDArray, slope: NDArray, rng: Generator) -> NDArray:
    """Tell which rays are within a random range and, for some lidars, a narrower horizontal or vertical view."""
    in_view = range_m < rng.uniform(40, 120)
    if rng.random() < 0.35:
        half_angle = np.exp(rng.uniform(np.log(0.25), np.log(2.6)))
        bearing = half_angle * rng.uniform(-1, 1)  # straight ahead stays in view, since some scans have nothing else
        along_m = x * np.float32(np.cos(bearing)) + y * np.float32(np.sin(bearing))
        in_view &= along_m >= np.float32(np.cos(half_angle)) * range_m
    if rng.random() < 0.2:
        min_slope = rng.uniform(-0.45, -0.15)
        max_slope = rng.uniform(0.03, 0.2)
        in_view &= (slope > min_slope) & (slope < max_slope)
    return in_view


def _on_fewer_beams(slope: NDArray, rng: Generator) -> NDArray:
    """Tell which rays lie on fewer beams: evenly spaced or, as most makers set them, sparser away from the horizon."""
    from_centre = slope - rng.uniform(-0.05, 0)
    if rng.random() < 0.25:
        spacing = rng.uniform(0.025, 0.04)
        return from_centre % spacing < 0.012

    dense_half_width = rng.uniform(0.04, 0.2)
    gap_growth = rng.uniform(1.25, 1.9)
    first_gap = rng.uniform(0.014, 0.03)
    gaps = np.minimum(first_gap * gap_growth ** np.arange(16), 0.16)
    beams = dense_half_width + np.cumsum(gaps)
    midpoints = (beams[1:] + beams[:-1]) / 2
    distance = np.abs(from_centre)
    nearest_beam = beams[np.searchsorted(midpoints, distance)]
    beam_half_width = rng.uniform(0.005, 0.012)
    return (distance < dense_half_width) | (np.abs(distance - nearest_beam) < beam_half_width)


def _outside_beam_gaps(slope: NDArray, rng: Generator) -> NDArray:
    """Tell which rays remain for a lidar that has a few irregular gaps between its beams."""
    draw_by_band = rng.random(SLOPE_BANDS)
    band_width = rng.uniform(0.008, 0.02)
    gap_share = rng.uniform(0.05, 0.2)
    band = (slope / band_width).astype(int) % SLOPE_BANDS
    return draw_by_band[band] > gap_share


def at_random_moment(scan: LidarScan, rng: Generator) -> LidarScan:
    """Return the scan with what comes and goes on a drive: hills, open country, things close by, and rocking."""
    rays = scan.rays
    if rng.random() < OPEN_COUNTRY_SHARE:  # nothing returns from about the horizon upwards
        max_slope = rng.uniform(-0.05, 0)
        rays = rays.compress(rays[:, 2] < max_slope * np.hypot(rays[:, 0], rays[:, 1]), axis=0)
    if rng.random() < HILL_SHARE:
        uphill = turn(rng.uniform(-np.pi, np.pi))[0].astype(np.float32)
        on_hill_m = np.maximum(rays @ uphill - rng.uniform(3, 25), 0)
        rays = rays.copy()
        rays[:, 2] += rng.uniform(-MAX_GRADE, MAX_GRADE) * on_hill_m
    if obstacles := close_obstacles(rng):
        rays = rays * free_fractions(rays, obstacles, scan.origin[2], rng)[:, None]
    return scan._replace(rays=rays @ random_rocking(rng))


def random_rocking(rng: Generator) -> NDArray:
    """Return the 3 x 3 float32 rotation of a vehicle's body on its springs, which is mostly slight."""
    axis = turn(rng.uniform(-np.pi, np.pi))[0]
    angle = rng.uniform(0, MAX_ROCKING_RAD) if rng.random() < ROCKING_SHARE else rng.normal(0, 0.005)
    return from_rotation_vector(angle * axis).astype(np.float32)
