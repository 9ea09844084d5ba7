"""Simulated weather, against the lidar equation and the published measurements."""

import numpy as np
import pytest
from scipy.stats import norm

from hyperdum_ros.data.corruptions import FAULTS_BY_SENSOR, Corruption, lidar_weather
from hyperdum_ros.data.corruptions.beams import sky_beams
from hyperdum_ros.frame import Frame

LIDAR = "/lidar"
ORIGIN = np.zeros(3)


def sphere(range_m, elevations_deg=range(-15, 16, 2), azimuths_deg=None):
    """Return the scan of a spinning lidar whose beams all end at one range."""
    azimuths_deg = np.arange(-179.9, 180, 0.2) if azimuths_deg is None else azimuths_deg
    azimuth, elevation = np.radians(np.meshgrid(azimuths_deg, elevations_deg)).reshape(2, -1)
    directions = np.c_[np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)]
    return (range_m * directions).astype(np.float32)


def ranges(points):
    return np.linalg.norm(points, axis=1)


def corrupted(kind, points, intensities):
    frame = Frame(0, "base_link", {LIDAR: points}, {}, origins={LIDAR: ORIGIN}, intensities={LIDAR: intensities})
    frame = Corruption(kind, 1).of_frame(frame, LIDAR)
    return frame.points, frame.intensities[LIDAR]


@pytest.mark.parametrize("range_m", [5, 15, 25, 40])
def test_fog_takes_the_returns_whose_dimmed_echo_is_too_weak(range_m):
    def detected_share(extinction_per_m):
        weakest = 0.1 * (range_m / 50) ** 2 * np.exp(2 * extinction_per_m * range_m)
        return norm.sf(np.log(weakest / 0.15) / 0.8)

    points = sphere(range_m)
    in_fog = ranges(Corruption("fog", 1).of_points(points, ORIGIN))
    kept_share = np.isclose(in_fog, range_m).sum() / len(points)
    echo_share = len(in_fog) / len(points) - kept_share  # an echo may also take a detected return's place
    expected = detected_share(0.05) / detected_share(0)
    assert expected - echo_share - 0.01 <= kept_share <= expected + 0.01


def test_fog_dims_a_return_by_beers_law():
    points, intensities = corrupted("fog", sphere(10), np.full(len(sphere(10)), 100, np.float32))
    np.testing.assert_allclose(intensities[np.isclose(ranges(points), 10)], 100 * np.exp(-2 * 0.05 * 10), rtol=1e-4)


@pytest.mark.parametrize(("kind", "share", "median_m"), [("snow", 0.1177, 4.19), ("rain", 0.0169, 3.9)])
def test_beams_into_the_distance_echo_as_often_and_as_near_as_was_measured(kind, share, median_m, monkeypatch):
    monkeypatch.setattr(lidar_weather, "SNOW_REACH_FACTORS", (1, 1))
    points = sphere(300)
    range_m = ranges(Corruption(kind, 1).of_points(points, ORIGIN))
    particles_m = range_m[range_m < 299]
    assert len(particles_m) / len(points) == pytest.approx(share, rel=0.15)
    assert np.median(particles_m) == pytest.approx(median_m, rel=0.12)


def test_the_most_sensitive_lidars_see_flakes_twice_as_far_away():
    points = sphere(300, range(-4, 5, 2))
    ranges_m = [ranges(Corruption("snow", 1, seed).of_points(points, ORIGIN)) for seed in range(30)]
    medians_m = [np.median(range_m[range_m < 299]) for range_m in ranges_m]
    assert min(medians_m) == pytest.approx(4.19, rel=0.15)
    assert max(medians_m) == pytest.approx(2 * 4.19, rel=0.15)


def test_a_flake_seldom_outshines_a_near_surface():
    range_m = ranges(Corruption("snow", 1).of_points(sphere(3), ORIGIN))
    assert (range_m < 2.99).mean() < 0.005


@pytest.mark.parametrize("full_scale", [1, 255])
@pytest.mark.parametrize("kind", ["snow", "spray"])
def test_particles_are_dim_on_the_scale_of_the_cloud(kind, full_scale):
    points, intensities = corrupted(kind, sphere(30), np.full(len(sphere(30)), 0.5 * full_scale, np.float32))
    levels = 255 * intensities[ranges(points) < 29] / full_scale
    assert 0.5 < levels.mean() < 1


def test_spray_lies_in_one_lane():
    points = Corruption("spray", 1).of_points(sphere(60, np.arange(-2, 2, 0.5)), ORIGIN)
    x, y, _ = points[ranges(points) < 59].T
    assert np.ptp(y) < 3.4 + 2 < np.ptp(x)


def test_the_beams_that_met_nothing_are_estimated():
    walls = np.r_[sphere(20, [-9, -5]), sphere(20, [1, 5], np.arange(0.1, 180, 0.2))]
    sky = sky_beams(walls, np.random.default_rng(0))
    assert len(sky) == pytest.approx(2 * 900, rel=0.02)
    assert (sky[:, 1] < 0).mean() > 0.98
    assert set(np.degrees(np.arcsin(sky[:, 2] / ranges(sky))).round()) == {1, 5}


@pytest.mark.parametrize("kind", FAULTS_BY_SENSOR["lidar"])
def test_intensities_do_not_change_where_the_points_go(kind):
    points = sphere(20, azimuths_deg=np.arange(0, 90, 1.0))
    with_intensities, intensities = corrupted(kind, points, np.arange(len(points), dtype=np.float32))
    np.testing.assert_array_equal(with_intensities, Corruption(kind, 1).of_points(points, ORIGIN))
    assert intensities.shape == (len(with_intensities),)
