"""Weather as a lidar sees it: the air dims every echo, and what hangs in it gives weak echoes of its own.

A beam reports its strongest echo, if that is strong enough. By the lidar equation, an echo's power is proportional to
reflectivity * exp(-2 * extinction * range) / range². The faults take points as those in `lidar` do.

The figures for rain, snow and spray are those that Linnhoff and others measured with Velodyne lidars (2022), as
published with openMSL's reflection-based lidar model. The others are assumptions, unless they name a source.
"""

from dataclasses import dataclass

import numpy as np
import scipy
from numpy.random import Generator
from numpy.typing import NDArray

from hyperdum_ros.data.corruptions.beams import INTENSITY, ranges_of, sky_beams, with_ranges

# What each fault reaches at severity 1.
MAX_FOG_EXTINCTION_PER_M = 0.05  # a visibility of 60 m
MAX_RAIN_MM_H = 100
MAX_SNOW_MM_H = 7.5  # as water
MAX_SPRAY_SPEED_KMH = 130

# Intensities are scaled differently by each maker, so every surface is given a reflectivity at random.
MEDIAN_REFLECTIVITY = 0.15
REFLECTIVITY_LOG_SIGMA = 0.8
MIN_POWER = 0.1 / 50**2  # that of a dark road at 50 m
NEAREST_ECHO_M = 0.9

FOG_ECHO_SHARES = (0.15, 0.5)  # of the beams at severity 1. It depends on the lidar, so each variant draws its own.
RAIN_ECHO_SHARE_PER_MM_H = 0.000169
RAIN_EXTINCTION_PER_M_PER_MM_H = 7.677e-5
SNOW_ECHO_SHARE_PER_MM_H = 0.01569
RAIN_LOG_RANGE = (1.362, 0.784)  # the mean and deviation of the logarithm of an echo's range in metres
PARTICLE_LOG_RANGE = (1.4329, 0.7868)
# Those ranges are taken for a lidar that is rated for 100 m. By the lidar equation, one that is rated for 200 m detects
# the same flake twice as far away. Each variant of snow draws its own lidar.
SNOW_REACH_FACTORS = (1, 2)
MEAN_PARTICLE_LEVEL = 0.693  # of a Poisson distribution over a Velodyne's intensities
LEVEL_OF_WHITE = 100
MAX_LEVEL = 255

# Spray is a trail of round clusters behind a vehicle, on a road under 1 mm of water.
SPRAY_ONSET_KMH = 50
CLUSTERS_PER_S_PER_KMH = 3.0  # above that speed
CLUSTER_LIFE_S = 0.2
CLUSTER_LIFE_S_PER_KMH = 0.02
CLUSTER_LOG_RADIUS = (-1.2, 0.8)
MAX_CLUSTER_RADIUS_M = 1.0
CLUSTER_ECHO_SHARE = 0.18  # of the beams through a new cluster
CLUSTER_DRAG_PER_M = 0.12
MAX_CLUSTER_RISE_M_S = 5.0
PLUME_WIDTH_M = 3.4
PLUME_HEIGHT_M = 1.5
PLUME_AGE_S = 1.5  # older clusters have faded, or lie far behind
SPRAYER_AHEAD_M = (8, 15)
SPRAYER_LANES_M = (-3.5, 0, 3.5)
EGO_RADIUS_M = 2.5  # clusters do not pass through the lidar's own vehicle
ROAD_PERCENTILE = 10  # of the returns' heights


@dataclass(frozen=True)
class Air:
    """Weather that is the same all round."""

    extinction_per_m: float
    echo_share: float  # of the beams, those in which a particle gives an echo that could be detected
    log_range: tuple[float, float] = PARTICLE_LOG_RANGE


def fog(points: NDArray, severity: float, static_rng: Generator, frame_rng: Generator) -> NDArray:
    """Lower the visibility to as little as 60 m. Far and dark returns are lost first, and the fog echoes nearby."""
    air = Air(MAX_FOG_EXTINCTION_PER_M * severity, echo_share=static_rng.uniform(*FOG_ECHO_SHARES) * severity)
    return _seen_through(air, points, frame_rng)


def rain(points: NDArray, severity: float, static_rng: Generator, frame_rng: Generator) -> NDArray:
    """Add up to 100 mm/h of rain. Drops seldom give an echo, so this is a mild fault."""
    rate_mm_h = MAX_RAIN_MM_H * severity
    air = Air(RAIN_EXTINCTION_PER_M_PER_MM_H * rate_mm_h, RAIN_ECHO_SHARE_PER_MM_H * rate_mm_h, RAIN_LOG_RANGE)
    return _seen_through(air, points, frame_rng)


def snow(points: NDArray, severity: float, static_rng: Generator, frame_rng: Generator) -> NDArray:
    """Add falling snow, with a flake's echo in up to 12% of the beams. Nearly all are within 25 m."""
    rate_mm_h = MAX_SNOW_MM_H * severity
    # Flakes of diameter D mm number count * exp(-slope * D), by Gunn and Marshall, and each shades twice its area.
    count_per_m3_mm = 7600 * rate_mm_h**-0.87
    slope_per_mm = 2.55 * rate_mm_h**-0.48
    extinction_per_m = 1e-6 * np.pi * count_per_m3_mm / slope_per_mm**3
    log_mean, log_deviation = PARTICLE_LOG_RANGE
    log_range = (log_mean + np.log(static_rng.uniform(*SNOW_REACH_FACTORS)), log_deviation)
    return _seen_through(Air(extinction_per_m, SNOW_ECHO_SHARE_PER_MM_H * rate_mm_h, log_range), points, frame_rng)


def spray(points: NDArray, severity: float, static_rng: Generator, frame_rng: Generator) -> NDArray:
    """Add the spray of a vehicle that is followed at up to 130 km/h, in the same lane or the next."""
    if not len(points):
        return points
    road_z = np.percentile(points[:, 2], ROAD_PERCENTILE)
    source = np.array([static_rng.uniform(*SPRAYER_AHEAD_M), static_rng.choice(SPRAYER_LANES_M), road_z])
    clusters = _plume(source, (MAX_SPRAY_SPEED_KMH - SPRAY_ONSET_KMH) * severity, frame_rng)

    beams = np.concatenate([points, sky_beams(points, frame_rng)])
    range_m = ranges_of(beams)
    directions = beams[:, :3] / range_m[:, None]
    new_range_m = range_m.copy()
    for centre, radius_m, echo_share in clusters:
        along_m = directions @ centre.astype(np.float32)
        through = np.flatnonzero(along_m > np.sqrt(centre @ centre - radius_m**2))
        echoing = through[frame_rng.random(len(through)) < echo_share]
        half_chord_m = np.sqrt(np.maximum(radius_m**2 - centre @ centre + along_m[echoing] ** 2, 0))
        echo_m = frame_rng.normal(along_m[echoing], half_chord_m / 3)
        new_range_m[echoing] = np.minimum(new_range_m[echoing], echo_m)

    is_spray = new_range_m < range_m
    beams = with_ranges(beams, is_spray, new_range_m)
    _set_particle_intensities(beams, is_spray, frame_rng.poisson(MEAN_PARTICLE_LEVEL, len(beams)), like=points)
    return beams[is_spray | (np.arange(len(beams)) < len(points))]


def _plume(source: NDArray, over_onset_kmh: float, rng: Generator) -> list[tuple[NDArray, float, float]]:
    """Return the (3,) centre, the radius and the share of echoing beams of each cluster behind the (3,) source."""
    count = rng.poisson(CLUSTERS_PER_S_PER_KMH * over_onset_kmh * PLUME_AGE_S)
    age_s = rng.uniform(0, PLUME_AGE_S, count)
    speed_m_s = (SPRAY_ONSET_KMH + over_onset_kmh) / 3.6
    flown_m = np.log1p(CLUSTER_DRAG_PER_M * speed_m_s * age_s) / CLUSTER_DRAG_PER_M  # under quadratic drag
    rise_m = flown_m * rng.uniform(0, MAX_CLUSTER_RISE_M_S, count) / speed_m_s
    x = flown_m - speed_m_s * age_s
    y = rng.uniform(-PLUME_WIDTH_M / 2, PLUME_WIDTH_M / 2, count)
    z = rng.uniform(0, PLUME_HEIGHT_M, count) + rise_m
    centres = source + np.c_[x, y, z]
    radii_m = np.minimum(rng.lognormal(*CLUSTER_LOG_RADIUS, count), MAX_CLUSTER_RADIUS_M)
    echo_shares = CLUSTER_ECHO_SHARE * np.exp(-age_s / (CLUSTER_LIFE_S + CLUSTER_LIFE_S_PER_KMH * over_onset_kmh))
    is_clear = np.hypot(centres[:, 0], centres[:, 1]) > EGO_RADIUS_M + radii_m
    return list(zip(centres[is_clear], radii_m[is_clear], echo_shares[is_clear], strict=True))


def _seen_through(air: Air, points: NDArray, rng: Generator) -> NDArray:
    """Return each beam's strongest echo, from its surface or from a particle. A beam with neither is left out."""
    beams = np.concatenate([points, sky_beams(points, rng)])
    count = len(beams)
    range_m = ranges_of(beams)
    transmittance = np.exp(-2 * air.extinction_per_m * range_m)
    surface_power = _clear_power(range_m, rng) * transmittance
    surface_power[len(points) :] = 0

    particle_m = rng.lognormal(*air.log_range, count)
    levels = rng.poisson(MEAN_PARTICLE_LEVEL, count)
    particle_reflectivity = (levels + rng.random(count)) / LEVEL_OF_WHITE  # a level is rounded down
    has_particle = (rng.random(count) < air.echo_share) & (particle_m > NEAREST_ECHO_M) & (particle_m < range_m)
    is_particle = has_particle & (particle_reflectivity / particle_m**2 > surface_power)

    beams[:, INTENSITY] *= transmittance[:, None]
    beams = with_ranges(beams, is_particle, particle_m)
    _set_particle_intensities(beams, is_particle, levels, like=points)
    return beams[is_particle | (surface_power > MIN_POWER)]


def _clear_power(range_m: NDArray, rng: Generator) -> NDArray:
    """Draw the power in clear air of (N,) returns. Each was detected, so it is drawn from above MIN_POWER."""
    weakest = np.log(MIN_POWER * range_m**2 / MEDIAN_REFLECTIVITY) / REFLECTIVITY_LOG_SIGMA
    share_above = scipy.special.ndtr(-weakest.astype(float))
    deviations = -scipy.special.ndtri(share_above * rng.uniform(1e-9, 1 - 1e-9, len(range_m)))
    return MEDIAN_REFLECTIVITY * np.exp(REFLECTIVITY_LOG_SIGMA * deviations) / range_m**2


def _set_particle_intensities(beams: NDArray, is_particle: NDArray, levels: NDArray, like: NDArray) -> None:
    """Give the particles their (N,) levels, on the scale of the intensities of `like`: to 1, to 255 or more."""
    brightest = like[:, INTENSITY].max(initial=0)
    full_scale = 1 if brightest <= 1 else max(brightest, MAX_LEVEL)
    beams[is_particle, INTENSITY] = levels[is_particle, None] * full_scale / MAX_LEVEL
