"""What the gates learn from: nominal sensors of many kinds, and masks that say where a fault shows."""

from types import SimpleNamespace

import numpy as np
import pytest

from hyperdum_ros.data.corruptions import Corruption, training_fault
from hyperdum_ros.data.obstacles import Obstacle, free_fractions
from hyperdum_ros.learning.training import observations, simulated_lidars
from hyperdum_ros.learning.training.examples import simulated_examples
from hyperdum_ros.learning.training.prototype_stage import sightings
from hyperdum_ros.learning.training.sensor_branches import CameraBranch, LidarBranch
from hyperdum_ros.sensors.kinds import LIDAR
from hyperdum_ros.tasks.detection.layout import Layout
from hyperdum_ros.tasks.detection.range_images import SHORTFALL


@pytest.fixture(scope="module")
def example():
    return next(simulated_examples(1, Layout()))


@pytest.fixture(scope="module")
def one_sensor_drives(example):
    """A drive with only a camera, and one with only a lidar. Each has one frame."""
    return [
        SimpleNamespace(source="camera", points=example.points[:0], cameras=example.cameras),
        SimpleNamespace(
            source="lidar", points=example.points, measured_points=example.points, origin=example.origin, cameras=[]
        ),
    ]


@pytest.mark.parametrize("seed", range(20))
def test_a_ray_stops_at_its_first_point_inside_an_obstacle(seed):
    rng = np.random.default_rng(seed)
    box = Obstacle(*rng.uniform(-6, 6, 2), rng.uniform(-4, 4), *rng.uniform(1, 20, 2), bottom_m=2, top_m=5)
    rays = rng.normal(0, 8, (200, 3))
    steps = np.linspace(0, 1, 2001)
    x, y, z = np.moveaxis(rays[:, None] * steps[:, None], 2, 0)
    in_box_frame = (x - box.x_m + 1j * (y - box.y_m)) * np.exp(-1j * box.yaw)
    is_inside = (np.abs(in_box_frame.real) < box.length_m / 2) & (np.abs(in_box_frame.imag) < box.width_m / 2)
    is_inside &= (z + 1.5 > box.bottom_m) & (z + 1.5 < box.top_m)
    expected = np.where(is_inside.any(1), steps[is_inside.argmax(1)], 1)
    assert np.mean(np.abs(free_fractions(rays, [box], 1.5, rng) - expected) < 1e-3) > 0.99


def test_an_obstacle_stops_the_share_of_beams_that_its_opacity_gives():
    hedge = Obstacle(5, 0, 0, 1, 1, 0, 3, opacity=0.3)
    fractions = free_fractions(np.tile([10, 0, 0], (5000, 1)), [hedge], 1.5, np.random.default_rng(0))
    assert (fractions < 1).mean() == pytest.approx(0.3, abs=0.03)


def test_indoors_nothing_returns_from_under_the_floor_or_over_the_ceiling():
    rng = np.random.default_rng(0)
    for _ in range(10):
        scan = simulated_lidars.cast_scan(simulated_lidars.random_lidar(rng)._replace(is_indoors=True), rng)
        tolerance_m = 0.6 + 0.08 * np.linalg.norm(scan.rays, axis=1)  # for rocking, and for returns inside shelves
        assert len(scan.rays) > 1000
        assert (np.abs(scan.points[:, 2] - 3.5) < 3.5 + tolerance_m).all()


@pytest.mark.parametrize("branch_type", [LidarBranch, CameraBranch])
@pytest.mark.parametrize("seed", range(15))
def test_a_draw_depends_only_on_its_generator(branch_type, seed, one_sensor_drives):
    branch = branch_type(None, one_sensor_drives, Layout())
    fault = training_fault(branch.faults, np.random.default_rng(seed))
    first, second = (branch.draw(fault, np.random.default_rng(seed)) for _ in range(2))
    np.testing.assert_array_equal(first.image, second.image)
    assert np.isfinite(first.image).all()
    assert 0 <= first.corrupted.min() <= first.corrupted.max() <= 1.001


def test_a_frame_without_points_gives_the_lidar_no_prototype(one_sensor_drives):
    assert not list(sightings(LIDAR.gate, one_sensor_drives[0], "day", np.random.default_rng(0)))


def test_lost_beams_are_taught_only_with_the_usual_returns_that_reveal_them(example):
    scan = simulated_lidars.LidarScan(example.points - example.origin.astype(np.float32), example.origin)
    moment = observations.LidarMoment(scan, scan, earlier_stride=1)
    for seed in range(20):
        seen = observations.observe_lidar(moment, Corruption("lost_beams", 0.5, seed), np.random.default_rng(seed))
        shortfall_by_sector = seen.image[SHORTFALL, 0, ::8]
        np.testing.assert_allclose(seen.corrupted[0], np.minimum(shortfall_by_sector / 2, 1), atol=1e-4)


def test_a_lidar_that_has_lost_most_of_its_returns_is_never_taught_as_nominal(example):
    earlier = simulated_lidars.LidarScan(example.points - example.origin.astype(np.float32), example.origin)
    moment = observations.LidarMoment(earlier._replace(rays=earlier.rays[::5]), earlier, earlier_stride=1)
    for seed in range(5):
        assert not observations.observe_lidar(moment, None, np.random.default_rng(seed)).image[SHORTFALL].any()


def corrupted_pixels(example, fault):
    return observations.observe_camera(example.cameras[0].pixels, fault, np.random.default_rng(0)).corrupted


def test_noise_counts_fully_from_mild_severity_and_little_at_the_level_of_a_night_camera(example):
    assert corrupted_pixels(example, Corruption("noise", 1 / 3)).mean() > 0.8
    assert corrupted_pixels(example, Corruption("noise", 0.15)).mean() < 0.1


def test_the_faint_veil_far_from_a_glare_does_not_count(example):
    assert 0.05 < corrupted_pixels(example, Corruption("glare", 1 / 3)).mean() < 0.4


@pytest.mark.parametrize("seed", range(8))
def test_a_torn_image_is_corrupted_at_the_tear_and_not_above_it(example, seed):
    corrupted = corrupted_pixels(example, Corruption("torn", 1 / 3, seed))
    assert corrupted.max() == pytest.approx(1)
    assert not corrupted[:8].any()


def test_phantoms_stand_where_the_road_is_empty():
    azimuth, slope = np.meshgrid(np.linspace(-np.pi, np.pi, 900), np.linspace(-0.3, -0.03, 30))
    road = (
        np.c_[np.cos(azimuth.ravel()), np.sin(azimuth.ravel()), slope.ravel()] * -1.8 / slope.reshape(-1, 1)
    ).astype(np.float32)
    heights_m = Corruption("phantoms", 1).of_points(road, np.zeros(3))[:, 2] + 1.8
    assert (heights_m > 0.5).mean() > 0.02
    assert heights_m.max() < 1.8
