"""The camera of a crop: one that faces it, as another rig at another hour might have seen it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from hyperdum_ros.data.corruptions import FAULTS_BY_SENSOR, Corruption, training_fault
from hyperdum_ros.learning.training import augment
from hyperdum_ros.learning.training.conditions import at_night
from hyperdum_ros.learning.training.examples import CameraImage, Example
from hyperdum_ros.learning.training.object_drawing import draw_objects
from hyperdum_ros.learning.training.synthetic_objects import PlacedObject
from hyperdum_ros.learning.training.targets import camera_targets, target_classes
from hyperdum_ros.tasks.detection.cylindrical_images import CylindricalView
from hyperdum_ros.tasks.detection.layout import Layout
from hyperdum_ros.tasks.detection.matching import groups_of

NIGHT_SHARE = 0.15
FAULT_SHARE = 0.3
MAX_DEPTH_POINTS = 4000
# The camera soon knows the few real people by heart. If it always showed them, the network would reject any person
# that the camera does not recognise.
ERASED_PEOPLE_SHARE = 0.5
PEOPLE_GROUP = 1  # of `groups_of`


@dataclass(frozen=True)
class CameraSample:
    pixels: NDArray  # a cylindrical image
    view: CylindricalView
    targets: NDArray  # from `camera_targets`
    shows_box: NDArray  # (M,) for each of the example's boxes
    night: bool
    fault: Corruption | None


def facing_camera(example: Example, focus: NDArray, rng: Generator) -> CameraImage | None:
    """Return one of the cameras that face the (3,) focus, or None if none does."""
    facing = [camera for camera in example.cameras if _faces(camera.view, focus)]
    return facing[rng.integers(len(facing))] if facing else None


def sample_camera(
    camera: CameraImage,
    example: Example,
    has_returns: NDArray,
    synthetic: Sequence[PlacedObject],
    sprites: Mapping[str, Sequence[NDArray]],
    layout: Layout,
    allow_faults: bool,
    rng: Generator,
) -> CameraSample:
    """Return a camera's augmented image and its targets.

    The example's real boxes come first, and those of the `synthetic` objects follow. `has_returns` tells which of the
    real ones the lidar saw; the others may be hidden from the camera too.
    """
    boxes = np.c_[example.ground.raised(example.boxes[:, :3]), example.boxes[:, 3:]]  # as the camera sees them
    real_count = len(has_returns)
    people = np.flatnonzero(groups_of(example.classes[:real_count], layout.classes) == PEOPLE_GROUP)
    erased = people[rng.random(len(people)) < ERASED_PEOPLE_SHARE]
    camera = augment.erase(camera, boxes[erased])
    camera, drawn = draw_objects(camera, example, synthetic, sprites, rng)
    is_visible = np.zeros(len(example.boxes), bool)
    is_visible[:real_count] = has_returns
    is_visible[drawn] = True
    is_visible[erased] = False

    pixels, view = augment.reframe(camera, rng)
    pixels = augment.recolour(pixels, rng)
    night = rng.random() < NIGHT_SHARE
    if night:
        pixels = at_night(pixels, rng)
    fault = None
    if allow_faults and rng.random() < FAULT_SHARE:
        fault = training_fault(FAULTS_BY_SENSOR["camera"], rng)
        pixels = fault.of_pixels(pixels)

    classes = target_classes(example.classes, is_visible, layout)
    points = example.ground.raised(example.points[:: len(example.points) // MAX_DEPTH_POINTS + 1])
    return CameraSample(
        pixels=pixels,
        view=view,
        targets=camera_targets(points, boxes, classes, view, layout),
        shows_box=is_visible & augment.is_in_view(view, boxes[:, :3]),
        night=night,
        fault=fault,
    )


def _faces(view: CylindricalView, point: NDArray) -> bool:
    """Tell whether the point is in the image, or up to a tenth of its width beside it."""
    across, _, _ = view.locate(point[None])
    return abs(across[0] - 0.5) < 0.6
