"""The variants of the held-out frames on which scores are calibrated."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from hyperdum_ros.data.corruptions import FAULTS_BY_SENSOR, Corruption, training_fault
from hyperdum_ros.frame import NO_POINTS
from hyperdum_ros.learning.training import augment
from hyperdum_ros.learning.training.conditions import at_night
from hyperdum_ros.learning.training.examples import Example, by_source, evenly_spaced
from hyperdum_ros.learning.training.sphere_models import SphereModel
from hyperdum_ros.learning.training.synthetic_objects import SyntheticObjects
from hyperdum_ros.tasks.detection.coverage import FIRST_SCANS, usual_of
from hyperdum_ros.tasks.detection.layout import Layout
from hyperdum_ros.tasks.detection.range_images import make_range_image

PASTED_FRAMES = 200
MIN_SEQUENCE_FRAMES = 20  # in fewer, every track is young


class CalibrationTrial(NamedTuple):
    example: Example
    usual_returns: NDArray | None = None  # (SECTORS,) of its lidar, if they are known


def calibration_trials(held_out: Sequence[Example]) -> Iterator[CalibrationTrial]:
    """Yield the variants of every frame. A lidar's usual returns come from its drive's first frames."""
    rng = np.random.default_rng(0)
    usual_by_source = {source: _usual_returns(drive) for source, drive in by_source(held_out).items()}
    for example in held_out:
        yield from _variants(example, usual_by_source[example.source], rng)


def sequence_trials(held_out: Sequence[Example], max_frames: int) -> list[list[CalibrationTrial]]:
    """Return each drive that has odometry twice: as it is, and with a lidar fault that begins after a third of it.

    The drives are cut, so that they have at most about `max_frames` together.
    """
    rng = np.random.default_rng(0)
    drives = by_source(example for example in held_out if example.pose is not None)
    sequences = []
    for whole_drive in drives.values():
        drive = whole_drive[: max(max_frames // len(drives), MIN_SEQUENCE_FRAMES)]
        usual_returns = _usual_returns(drive)
        fault = training_fault(FAULTS_BY_SENSOR["lidar"], rng)
        nominal_frames = len(drive) // 3
        faulty = [_with_lidar_fault(example, fault) for example in drive[nominal_frames:]]
        for examples in (drive, drive[:nominal_frames] + faulty):
            sequences.append([CalibrationTrial(example, usual_returns) for example in examples])
        if sum(map(len, sequences)) >= 2 * max_frames:
            break
    return sequences


def pasted_trials(
    examples: Sequence[Example], objects: Sequence[SphereModel], layout: Layout
) -> list[CalibrationTrial]:
    """Return frames of the lidar alone with those objects pasted in, and none if there are no objects."""
    if not objects:
        return []
    rng = np.random.default_rng(0)
    library = SyntheticObjects(layout, objects)
    trials = []
    for example in evenly_spaced(examples, PASTED_FRAMES):
        centre = example.points[:, :2].mean(0)
        with_objects, _ = library.add_to(replace(example, cameras=[], radar=None), centre, layout.range_m / 2, rng)
        trials.append(CalibrationTrial(with_objects))
    return trials


def _with_lidar_fault(example: Example, fault: Corruption) -> Example:
    """Return the frame with a fault that has lasted, so that the history holds no nominal scan."""
    measured = fault.of_points(example.measured_points, example.origin, example.stamp_ns)
    return replace(example, points=example.ground.lowered(measured), history=NO_POINTS)


def _usual_returns(drive: Sequence[Example]) -> NDArray:
    return usual_of([make_range_image(example.measured_points, example.origin)[1] for example in drive[:FIRST_SCANS]])


def _variants(example: Example, usual_returns: NDArray, rng: Generator) -> Iterator[CalibrationTrial]:
    """Yield the frame as it is, on other rigs by day and at night, and with each sensor faulty or missing."""
    yield CalibrationTrial(example, usual_returns)
    without_radar = replace(example, radar=None)
    yield CalibrationTrial(_on_other_rig(without_radar, rng, night=False))
    yield CalibrationTrial(_on_other_rig(without_radar, rng, night=True))

    for base in (without_radar, without_radar, example):
        fault = training_fault(FAULTS_BY_SENSOR["lidar"], rng)
        yield CalibrationTrial(_with_lidar_fault(base, fault), usual_returns)
    if example.radar:
        fault = training_fault(FAULTS_BY_SENSOR["radar"], rng)
        targets = fault.of_points(example.radar.targets, example.radar.origin)
        yield CalibrationTrial(replace(example, radar=example.radar._replace(targets=targets)), usual_returns)
    if example.cameras:
        fault = training_fault(FAULTS_BY_SENSOR["camera"], rng)
        yield CalibrationTrial(_change_images(without_radar, fault.of_pixels), usual_returns)
        yield CalibrationTrial(without_radar.without_lidar())
        if rng.random() < 0.5:
            yield CalibrationTrial(replace(without_radar, cameras=[]))


def _on_other_rig(example: Example, rng: Generator, night: bool) -> Example:
    points = augment.vary_lidar(example.points, rng)
    height_error_m = np.array([0, 0, rng.normal(0, 0.07)], np.float32)
    example = replace(example, points=points + height_error_m)
    example = _change_images(example, lambda pixels: augment.recolour(pixels, rng))
    if night:
        example = _change_images(example, lambda pixels: at_night(pixels, rng))
    return example


def _change_images(example: Example, change: Callable[[NDArray], NDArray]) -> Example:
    return replace(example, cameras=[camera._replace(pixels=change(camera.pixels)) for camera in example.cameras])
