"""Faults of a lidar, on float32 points in the order that it sent them, with the lidar at the origin and z up.

The points are (N, 3), or (N, 4) with their intensities.
"""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from hyperdum_ros.data.corruptions.beams import INTENSITY, azimuths_deg, elevations_deg, ranges_of, with_ranges
from hyperdum_ros.data.corruptions.lidar_weather import ROAD_PERCENTILE, fog, rain, snow, spray
from hyperdum_ros.data.obstacles import Obstacle, free_fractions

# What each fault reaches at severity 1.
MAX_JITTER_M = 0.3
MAX_LOST_BANDS = 9  # of every BANDS_PER_GROUP
MAX_CROSSTALK_SHARE = 0.06
MAX_CUT_SHARE = 0.75
MAX_PHANTOMS = 18
MAX_MIRRORED_SHARE = 1 / 3  # of the field of view

BANDS_PER_GROUP = 12  # every group loses as many, so that the lost bands are spread evenly
BAND_GROUPS = 40
DEGREES_PER_PHANTOM = 8  # a narrow view has room for fewer
PHANTOM_RANGE_M = (6, 28)
PHANTOM_SIZES_M = ((4.3, 1.8, 1.5), (4.3, 1.8, 1.5), (0.6, 0.6, 1.75))  # two cars to each person


def jitter(points: NDArray, severity: float, static_rng: Generator, frame_rng: Generator) -> NDArray:
    """Add Gaussian noise of up to 0.3 m, either in every direction or along the beam."""
    error_m = np.float32(MAX_JITTER_M * severity) * frame_rng.standard_normal((len(points), 3), np.float32)
    if static_rng.random() >= 0.7:
        error_m = points[:, :3] * error_m[:, :1] / ranges_of(points)[:, None]
    return np.c_[points[:, :3] + error_m, points[:, INTENSITY]]


def lost_beams(points: NDArray, severity: float, static_rng: Generator, frame_rng: Generator) -> NDArray:
    """Remove up to three quarters of the elevations, in bands from under one beam to 1.5 degrees wide."""
    ranks = static_rng.permuted(np.tile(np.arange(BANDS_PER_GROUP), (BAND_GROUPS, 1)), axis=1).ravel()
    is_band_lost = ranks < round(MAX_LOST_BANDS * severity)
    band_width_deg = static_rng.uniform(0.3, 1.22) ** 2
    band = ((elevations_deg(points) + 90) / band_width_deg).astype(int) % len(is_band_lost)
    return points[~is_band_lost[band]]


def blocked_sector(points: NDArray, severity: float, static_rng: Generator, frame_rng: Generator) -> NDArray:
    """Remove one sector of up to a third of the lidar's field of view."""
    azimuth_deg = azimuths_deg(points)
    degrees_in_view = _degrees_in_view(azimuth_deg)
    if not len(degrees_in_view):
        return points
    centre_deg = degrees_in_view[int(static_rng.uniform(0.1, 0.9) * len(degrees_in_view))]
    half_width_deg = severity * len(degrees_in_view) / 6
    return points[_degrees_apart(azimuth_deg, centre_deg) >= half_width_deg]


def crosstalk(points: NDArray, severity: float, static_rng: Generator, frame_rng: Generator) -> NDArray:
    """Give up to 6% of the beams a random range of up to 60 m, as if they had caught another lidar's pulse."""
    is_false = frame_rng.random(len(points)) < MAX_CROSSTALK_SHARE * severity
    false_range_m = frame_rng.uniform(1, 60, len(points))
    return with_ranges(points, is_false, false_range_m)


def cut_short(points: NDArray, severity: float, static_rng: Generator, frame_rng: Generator) -> NDArray:
    """Drop up to the last three quarters of the cloud, as if they had never arrived."""
    return points[: round(len(points) * (1 - MAX_CUT_SHARE * severity))]


def phantoms(points: NDArray, severity: float, static_rng: Generator, frame_rng: Generator) -> NDArray:
    """Show things that are not there, as reflections in the lidar's cover do. Some of the beams pass through them.

    One sector of up to a third of the view is overlaid with its mirror image, and up to 18 clusters have the shapes of
    cars and people.
    """
    azimuth_deg = azimuths_deg(points)
    degrees_in_view = _degrees_in_view(azimuth_deg)
    if not len(degrees_in_view):
        return points
    result = points.copy()
    opacity = static_rng.uniform(0.45, 0.7)

    mirror_deg = degrees_in_view[int(static_rng.uniform(0.2, 0.8) * len(degrees_in_view))]
    half_width_deg = MAX_MIRRORED_SHARE * severity * len(degrees_in_view) / 2
    is_mirrored = (_degrees_apart(azimuth_deg, mirror_deg) < half_width_deg) & (frame_rng.random(len(points)) < 0.5)
    normal = np.array([-np.sin(np.radians(mirror_deg)), np.cos(np.radians(mirror_deg))])
    result[is_mirrored, :2] -= 2 * np.outer(points[is_mirrored, :2] @ normal, normal)

    clusters = []
    for _ in range(int(np.ceil(severity * min(MAX_PHANTOMS, len(degrees_in_view) / DEGREES_PER_PHANTOM)))):
        bearing = np.radians(degrees_in_view[int(static_rng.random() * len(degrees_in_view))])
        range_m = static_rng.uniform(*PHANTOM_RANGE_M)
        length_m, width_m, height_m = PHANTOM_SIZES_M[static_rng.integers(len(PHANTOM_SIZES_M))]
        x_m, y_m = range_m * np.array([np.cos(bearing), np.sin(bearing)])
        yaw = static_rng.uniform(0, np.pi)
        clusters.append(Obstacle(x_m, y_m, yaw, length_m, width_m, 0.2, height_m, opacity, depth_m=0.15))
    mount_height_m = -float(np.percentile(points[:, 2], ROAD_PERCENTILE))
    result[:, :3] *= free_fractions(result[:, :3], clusters, mount_height_m, frame_rng)[:, None]
    return result


def _degrees_in_view(azimuth_deg: NDArray) -> NDArray:
    """Return the centre of each degree of azimuth that has a return."""
    returns_by_degree = np.bincount((azimuth_deg + 180).astype(int), minlength=1)
    return np.flatnonzero(returns_by_degree) - 179.5


def _degrees_apart(azimuth_deg: NDArray, other_deg: float) -> NDArray:
    return np.abs((azimuth_deg - other_deg + 180) % 360 - 180)


FAULTS = (fog, jitter, lost_beams, blocked_sector, snow, spray, rain, crosstalk, cut_short, phantoms)
