"""A crop's camera: one that faces it, as another rig at another hour might have seen it."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from hyperdum_ros.data.corruptions import CAMERA_FAULTS, training_fault
from hyperdum_ros.detection.layout import Layout
from hyperdum_ros.detection.matching import groups_of
from hyperdum_ros.detection.strips import View
from hyperdum_ros.learning import augment
from hyperdum_ros.learning.casting import Stood, draw
from hyperdum_ros.learning.conditions import at_night
from hyperdum_ros.learning.examples import Example
from hyperdum_ros.learning.targets import camera_targets, taught_kinds

NIGHT_SHARE, FAULT_SHARE = 0.15, 0.3
ERASED_SHARE = 0.5  # of real people. The camera soon knows those few by heart, and would get a veto.


@dataclass(frozen=True)
class Shot:
    strip: NDArray
    view: View
    targets: NDArray
    shows: NDArray  # which of the example's boxes
    night: bool
    faulty: bool


def shoot(
    example: Example, focus: NDArray, scanned: NDArray, stood: list[Stood], layout: Layout, faults: bool, rng: Generator
) -> Shot | None:
    """`scanned` tells which of the real boxes the lidar saw; the others may be hidden. The figures' boxes follow."""
    facing = [(strip, view) for strip, view in example.strips if abs(view.locate(focus[None])[0][0] - 0.5) < 0.6]
    if not facing:
        return None
    strip, view = facing[rng.integers(len(facing))]
    people = np.flatnonzero(groups_of(example.classes[: len(scanned)], layout.classes) == 1)
    erased = people[rng.random(len(people)) < ERASED_SHARE]
    strip, drawn = draw(augment.erase(strip, view, example.boxes[erased]), view, stood, rng)
    strip, view = augment.reframe(strip, view, rng)
    strip = augment.recolour(strip, rng)
    if night := rng.random() < NIGHT_SHARE:
        strip = at_night(strip, rng)
    if faulty := faults and rng.random() < FAULT_SHARE:
        strip = training_fault(CAMERA_FAULTS, rng).of_pixels(strip)
    visible = np.r_[scanned, np.zeros(len(example.boxes) - len(scanned), bool)]
    visible[drawn], visible[erased] = True, False
    targets = camera_targets(
        example.points, example.boxes, taught_kinds(example.classes, visible, layout), view, layout
    )
    return Shot(
        strip, view, targets, visible & (np.abs(view.locate(example.boxes[:, :3])[0] - 0.5) < 0.5), night, faulty
    )
