from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial import KDTree

from hyperdum_ros.data.corruptions import (
    FAULTS,
    FAULTS_BY_SENSOR,
    SEVERITIES,
    UNSEEN,
    Corruption,
    training_fault,
)
from hyperdum_ros.data.simulation import CAMERA_TOPIC, simulate
from hyperdum_ros.errors import InputError

SMALL_INPUTS = pytest.mark.parametrize(("size", "severity"), [(0, 1), (1, 1e-3), (4, 1)])


@pytest.fixture(scope="module")
def frame():
    frame, _ = next(simulate(seed=0, frames=1))
    return replace(frame, radars={"/radar": frame.points[::20]})


@pytest.fixture(scope="module")
def pixels(frame):
    return frame.images[CAMERA_TOPIC].pixels


def data_of(frame, sensor):
    """Return the pixels or the points of the frame's only sensor of that kind."""
    (data,) = frame.kinds[sensor].values()
    return data.pixels if sensor == "camera" else data


def corrupt(frame, kind, severity):
    fault = Corruption(kind, severity)
    return data_of(fault.of_all(frame), fault.sensor)


def damage(before, after):
    """Return the share of points that were lost, moved or added, or else the mean change of a value."""
    if before.shape != after.shape:
        distances_m, _ = KDTree(before).query(after, distance_upper_bound=1e-3)
        unchanged = np.isfinite(distances_m).sum()
        return (len(before) + len(after) - 2 * unchanged) / len(before)
    return np.abs(before.astype(float) - after).mean()


class TestEveryFault:
    @pytest.fixture(scope="class", params=FAULTS)
    @staticmethod
    def fault(request, frame):
        """A fault's input, a copy of that from before the fault, and its outputs by severity."""
        kind = request.param
        data = data_of(frame, Corruption(kind, 1).sensor)
        original = data.copy()
        outputs = {name: corrupt(frame, kind, severity) for name, severity in SEVERITIES.items()}
        return SimpleNamespace(kind=kind, input=data, original=original, outputs=outputs)

    def test_it_grows_with_its_severity(self, fault):
        damages = {name: damage(fault.input, output) for name, output in fault.outputs.items()}
        assert 0 < damages["mild"] < damages["middle"] < damages["severe"]

    def test_it_gives_finite_values_of_its_inputs_type(self, fault):
        for output in fault.outputs.values():
            assert output.dtype == fault.input.dtype
            assert np.isfinite(output).all()

    def test_it_is_repeatable(self, fault, frame):
        np.testing.assert_array_equal(corrupt(frame, fault.kind, SEVERITIES["mild"]), fault.outputs["mild"])

    def test_it_leaves_its_input_unchanged(self, fault):
        np.testing.assert_array_equal(fault.input, fault.original)


@pytest.mark.parametrize("kind", FAULTS_BY_SENSOR["camera"])
@SMALL_INPUTS
def test_a_camera_fault_keeps_the_shape_of_a_tiny_image(kind, size, severity):
    tiny = np.ones((4 + size, 4, 3), np.uint8)
    assert Corruption(kind, severity).of_pixels(tiny).shape == tiny.shape


@pytest.mark.parametrize("kind", FAULTS_BY_SENSOR["lidar"])
@SMALL_INPUTS
def test_a_lidar_fault_adds_no_points_to_a_tiny_scan(kind, size, severity):
    points = Corruption(kind, severity).of_points(np.ones((size, 3), np.float32), origin=np.ones(3))
    assert len(points) <= size


@pytest.mark.parametrize("kind", FAULTS_BY_SENSOR["radar"])
@SMALL_INPUTS
def test_a_radar_fault_at_most_triples_a_tiny_cloud(kind, size, severity):
    targets = Corruption(kind, severity).of_points(np.ones((size, 3), np.float32), origin=np.ones(3))
    assert len(targets) <= 3 * size


def test_mud_stays_the_same_from_frame_to_frame(pixels):
    mud = Corruption("mud", 0.5)
    assert np.array_equal(mud.of_pixels(pixels, stamp_ns=1), mud.of_pixels(pixels, stamp_ns=2))


def test_noise_changes_from_frame_to_frame(pixels):
    noise = Corruption("noise", 0.5)
    assert not np.array_equal(noise.of_pixels(pixels, stamp_ns=1), noise.of_pixels(pixels, stamp_ns=2))


def test_mud_at_half_severity_covers_a_fifth_of_the_image(pixels):
    is_covered = (Corruption("mud", 0.5).of_pixels(pixels, stamp_ns=1) != pixels).any(2)
    assert is_covered.mean() == pytest.approx(0.2, abs=0.04)


def test_training_draws_every_fault_but_the_unseen_ones():
    rng = np.random.default_rng(0)
    drawn = {training_fault(faults, rng).kind for faults in FAULTS_BY_SENSOR.values() for _ in range(300)}
    assert drawn == FAULTS.keys() - UNSEEN


def test_at_least_a_fifth_of_the_camera_and_lidar_faults_are_unseen():
    assert 5 * len(UNSEEN) >= len(FAULTS_BY_SENSOR["camera"] | FAULTS_BY_SENSOR["lidar"])


def test_an_unknown_fault_is_refused_with_the_list_of_faults():
    with pytest.raises(InputError, match="no fault 'smoke'; use one of underexposure"):
        Corruption("smoke", 0.5)
