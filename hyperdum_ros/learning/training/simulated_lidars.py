"""Nominal lidars of kinds that few recordings have, whose scans are ray cast in random scenes."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from hyperdum_ros.data.obstacles import free_fractions
from hyperdum_ros.learning.training import lidar_scenes
from hyperdum_ros.learning.training.lidar_rigs import HILL_SHARE, MAX_GRADE, LidarScan, random_rocking
from hyperdum_ros.rotations import from_rotation_vector, turn

BEAM_COUNTS = (16, 16, 24, 32, 32, 40, 48, 64, 64, 80, 128)
RAY_COUNTS = (7_000, 42_000)  # in a scan, after a range image has thinned it out
GOLDEN_RATIO = (1 + 5**0.5) / 2


class SimulatedLidar(NamedTuple):
    directions: NDArray  # (N, 3) float32 unit vectors, in the vehicle's frame
    height_m: float
    max_range_m: float
    road_range_m: float  # the road is dark and is met at a grazing angle, so its returns end sooner
    noise_m: float
    return_share: float
    has_second_returns: bool
    is_indoors: bool


def random_lidar(rng: Generator) -> SimulatedLidar:
    """Return a lidar with a random pattern of beams, on a robot, a car or a truck. Some are two lidars, merged."""
    ray_count = int(np.exp(rng.uniform(*np.log(RAY_COUNTS))))
    lidar_count = 2 if rng.random() < 0.12 else 1
    directions = np.concatenate([_mounted(_pattern(ray_count // lidar_count, rng), rng) for _ in range(lidar_count)])
    is_robot = rng.random() < 0.35
    return SimulatedLidar(
        directions=directions,
        height_m=rng.uniform(0.25, 1.1) if is_robot else rng.uniform(1.1, 3),
        max_range_m=rng.uniform(35, 200),
        road_range_m=rng.uniform(25, 90),
        noise_m=rng.uniform(0.003, 0.025),
        return_share=min(rng.uniform(0.7, 1.3), 1),
        has_second_returns=rng.random() < 0.15,
        is_indoors=rng.random() < (0.5 if is_robot else 0.12),
    )


def cast_scan(lidar: SimulatedLidar, rng: Generator) -> LidarScan:
    """Return the lidar's scan of a random scene."""
    obstacles = lidar_scenes.indoors(lidar.height_m, rng) if lidar.is_indoors else lidar_scenes.outdoors(rng)
    scene_from_vehicle = turn(rng.uniform(-np.pi, np.pi)).astype(np.float32) @ random_rocking(rng)
    in_scene = lidar.directions @ scene_from_vehicle.T
    ground_m = np.minimum(_range_to_ground(in_scene, lidar, rng), 2 * lidar.max_range_m)
    rays = in_scene * ground_m[:, None]
    fractions = free_fractions(rays, obstacles, lidar.height_m, rng)
    directions = lidar.directions
    if lidar.has_second_returns:  # a beam that is partly stopped also returns from elsewhere along its way
        second_fractions = free_fractions(rays, obstacles, lidar.height_m, rng)
        differs = np.flatnonzero(np.abs(second_fractions - fractions) * ground_m > 1)
        fractions = np.r_[fractions, second_fractions[differs]]
        ground_m = np.r_[ground_m, ground_m[differs]]
        directions = np.r_[directions, directions[differs]]

    range_m = ground_m * fractions + lidar.noise_m * rng.standard_normal(len(fractions), np.float32)
    reach_m = np.where(fractions < 1, np.float32(lidar.max_range_m), np.float32(lidar.road_range_m))
    reach_m = np.minimum(reach_m, lidar.max_range_m) * (0.6 + 0.6 * rng.random(len(range_m), np.float32))
    has_return = (range_m < reach_m) & (rng.random(len(range_m), np.float32) < lidar.return_share)
    rays = (directions * range_m[:, None]).compress(has_return, axis=0)
    return LidarScan(rays, np.array([0, 0, lidar.height_m]))


def _range_to_ground(directions: NDArray, lidar: SimulatedLidar, rng: Generator) -> NDArray:
    """Return the (N,) range to a road that is level near the lidar, and may then climb or fall. A miss is very far."""
    descent = -directions[:, 2]
    level_m = lidar.height_m / np.maximum(descent, 1e-6)
    if lidar.is_indoors or rng.random() > 2 * HILL_SHARE:
        return level_m
    grade = rng.uniform(-MAX_GRADE, MAX_GRADE)
    start_m = rng.uniform(3, 25)
    ahead = directions[:, 0]
    sloping_m = (lidar.height_m + grade * start_m) / (descent + grade * ahead + 1e-9)
    is_on_slope = (sloping_m > 0) & (sloping_m * ahead > start_m)
    return np.where(level_m * ahead < start_m, level_m, np.where(is_on_slope, sloping_m, 1e6))


def _pattern(ray_count: int, rng: Generator) -> NDArray:
    """Return about that many (N, 3) unit vectors of a random kind of lidar, which looks along x."""
    patterns = (_spinning, _raster, _rosette, _dome)
    azimuth_deg, elevation_deg = patterns[rng.choice(len(patterns), p=[0.58, 0.17, 0.15, 0.1])](ray_count, rng)
    azimuth = np.radians(azimuth_deg, dtype=np.float32).ravel()
    elevation = np.radians(elevation_deg, dtype=np.float32).ravel()
    horizontal = np.cos(elevation)
    return np.stack([horizontal * np.cos(azimuth), horizontal * np.sin(azimuth), np.sin(elevation)], axis=1)


def _mounted(directions: NDArray, rng: Generator) -> NDArray:
    """Return the directions on a mount that faces any way, and may be tilted or upside down."""
    pitch = rng.uniform(-0.1, 0.45) if rng.random() < 0.2 else rng.normal(0, 0.015)
    roll = np.pi if rng.random() < 0.07 else rng.normal(0, 0.015)
    rotation = from_rotation_vector(np.array([0, pitch, 0])) @ from_rotation_vector(np.array([roll, 0, 0]))
    return directions @ (turn(rng.uniform(-np.pi, np.pi)) @ rotation).T.astype(np.float32)


def _spinning(ray_count: int, rng: Generator) -> tuple[NDArray, NDArray]:
    """Return the azimuths and elevations in degrees of beams that are evenly spaced, or denser at the horizon."""
    beam_count = rng.choice(BEAM_COUNTS)
    spread = np.linspace(-1, 1, beam_count)
    if rng.random() < 0.55:
        half_height_deg = rng.choice([11, 15, 17, 22.5, 45]) * rng.uniform(0.9, 1.1)
        elevations_deg = half_height_deg * spread - rng.choice([0, 0, 5, 10])
    else:
        evenness = rng.uniform(0.15, 0.6)
        spread = evenness * spread + (1 - evenness) * spread**5
        elevations_deg = spread * np.where(spread < 0, rng.uniform(15, 30), rng.uniform(4, 16)) - rng.uniform(0, 3)
    width_deg = 360 if rng.random() < 0.7 else rng.uniform(40, 330)  # a driver may crop the view
    azimuths_deg = np.linspace(-width_deg / 2, width_deg / 2, ray_count // beam_count, endpoint=False)
    stagger_deg = rng.choice([0, 1.5]) * (np.arange(beam_count) % 4)
    azimuth_deg = azimuths_deg[:, None] + stagger_deg
    return azimuth_deg, np.broadcast_to(elevations_deg, azimuth_deg.shape)


def _raster(ray_count: int, rng: Generator) -> tuple[NDArray, NDArray]:
    """Return the pattern of a MEMS lidar: up to five tiles side by side, whose lines bend."""
    line_count = rng.integers(24, 128)
    across, up = np.meshgrid(np.linspace(-1, 1, ray_count // line_count), np.linspace(-1, 1, line_count))
    within_tile = (across + 1) * rng.choice([1, 3, 5]) / 2 % 1 - 0.5
    bend_deg = rng.uniform(-6, 6) * within_tile**2
    return rng.uniform(25, 65) * across, rng.uniform(8, 20) * up + bend_deg - rng.uniform(0, 5)


def _rosette(ray_count: int, rng: Generator) -> tuple[NDArray, NDArray]:
    """Return the petals that two turning prisms draw, which never repeat and are densest at the centre."""
    phase = np.linspace(0, 2 * np.pi * rng.uniform(8, 60), ray_count, dtype=np.float32)
    ratio = rng.uniform(0.55, 0.75)
    half_width_deg = rng.uniform(19, 42)
    half_height_deg = half_width_deg if rng.random() < 0.6 else rng.uniform(10, 19)
    across = (np.cos(phase) + np.cos(ratio * phase)) / 2
    up = (np.sin(phase) - np.sin(ratio * phase)) / 2
    return half_width_deg * across, half_height_deg * up


def _dome(ray_count: int, rng: Generator) -> tuple[NDArray, NDArray]:
    """Return a pattern that never repeats, goes all round and mostly looks up, as is common on robots."""
    turns = np.linspace(0, rng.uniform(20, 120), ray_count, dtype=np.float32)
    swing = np.abs(2 * (turns * GOLDEN_RATIO * rng.uniform(0.5, 8) % 1) - 1)
    return 360 * turns, rng.uniform(-20, -7) + 59 * swing
