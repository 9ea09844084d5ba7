"""Real objects that were cut out of scans, as sphere models at which another scan's beams can be cast."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from hyperdum_ros.class_names import OTHER
from hyperdum_ros.learning.training.examples import Example
from hyperdum_ros.learning.training.sphere_models import OBJECT, RADIUS, UNCLASSED, SphereModel
from hyperdum_ros.rotations import turn
from hyperdum_ros.tasks.detection.boxes import CENTRE, HEIGHT, SIZE, YAW

MIN_POINTS = 12
MAX_SPHERES = 1200
# A sphere's radius, as a share of the spacing that its object's points would have if they filled their outline evenly.
RADIUS_SHARE = 0.72
RADIUS_LIMITS_M = (0.02, 0.16)
# A cutout is fine enough for a place if its spheres are under either of these. The second grows with the range.
FINE_RADIUS_M = 0.065
FINE_RADIUS_RAD = 0.0055
ASPECT_CANDIDATES = 24
MIN_CLUTTER_SIZE_M = (0.4, 0.3, 0.5)  # length, width and height
MAX_CLUTTER_SIZE_M = (2.5, 1.1, 1.25)


def make_cutout(points: NDArray, size: NDArray, yaw: float, bearing: float, label: str) -> SphereModel | None:
    """Return the model of an object, or None if it has too few points.

    Args:
        points: (N, 3) along the scan's axes, from the centre of the bottom of the object's box.
        size: The box's length, width and height.
        yaw: The box's heading.
        bearing: The azimuth at which the lidar saw it.
        label: Its class.
    """
    if len(points) < MIN_POINTS:
        return None
    points = points[:: len(points) // MAX_SPHERES + 1]
    sight = np.array([math.cos(bearing), math.sin(bearing), 0])
    area_m2 = np.ptp(points @ [-sight[1], sight[0], 0]) * np.ptp(points[:, 2])
    radius_m = np.clip(RADIUS_SHARE * math.sqrt(area_m2 / len(points)), *RADIUS_LIMITS_M)
    # A beam meets a sphere about this far in front of its centre.
    centres = (points + 0.8 * radius_m * sight) @ turn(yaw)
    spheres = np.c_[centres, np.full(len(points), radius_m), np.full(len(points), OBJECT)].astype(np.float32)
    return SphereModel(spheres, label, box_size=np.asarray(size, float), aspect_rad=yaw - bearing)


def cut_out_objects(examples: Iterable[Example], classes: Sequence[str]) -> list[SphereModel]:
    """Return the labelled objects that have enough points."""
    cutouts = []
    for example in examples:
        for index, (box, class_index) in enumerate(zip(example.boxes, example.classes, strict=True)):
            bottom_centre = box[CENTRE] - [0, 0, box[HEIGHT] / 2]
            x, y, _ = bottom_centre - example.origin
            points = example.points[example.box_of_point == index] - bottom_centre
            label = UNCLASSED if class_index == OTHER else classes[class_index]
            cutouts.append(make_cutout(points, box[SIZE], box[YAW], math.atan2(y, x), label))
    return [cutout for cutout in cutouts if cutout]


def shrunk(vehicle: SphereModel, rng: Generator) -> SphereModel:
    """Return a vehicle's cutout at a random size of clutter, as an object of no class."""
    size = rng.uniform(MIN_CLUTTER_SIZE_M, MAX_CLUTTER_SIZE_M)
    spheres = vehicle.spheres.copy()
    spheres[:, :3] *= size / vehicle.size
    spheres[:, RADIUS] *= np.mean(size / vehicle.size)
    return replace(vehicle, spheres=spheres, label=UNCLASSED, box_size=size)


class CutoutBank:
    """Cutouts in order of their detail, since a far and sparse one would look wrong close by."""

    def __init__(self, cutouts: Sequence[SphereModel]) -> None:
        self._cutouts = sorted(cutouts, key=lambda cutout: cutout.spheres[0, RADIUS])
        self._radii_m = np.array([cutout.spheres[0, RADIUS] for cutout in self._cutouts])
        self._aspects_rad = np.array([cutout.aspect_rad for cutout in self._cutouts])
        counts = Counter(cutout.label for cutout in cutouts)
        weights = [counts[cutout.label] ** -0.4 for cutout in self._cutouts]  # rare classes come up more often
        self._cumulative_weights = np.cumsum(weights)

    def __len__(self) -> int:
        return len(self._cutouts)

    def draw(self, range_m: float, rng: Generator, aspect_rad: float | None = None) -> SphereModel | None:
        """Draw a cutout that is fine enough for that range, mirrored half of the time, or None if there is none.

        Given an `aspect_rad`, it was seen from about that side or from the opposite one.
        """
        count = np.searchsorted(self._radii_m, max(FINE_RADIUS_M, FINE_RADIUS_RAD * range_m), "right")
        if not count:
            return None
        candidates = 1 if aspect_rad is None else ASPECT_CANDIDATES
        indices = np.searchsorted(
            self._cumulative_weights, rng.random(candidates) * self._cumulative_weights[count - 1]
        )
        mirrors = np.where(rng.random(candidates) < 0.5, -1, 1)
        best = np.abs(np.sin(mirrors * self._aspects_rad[indices] - (aspect_rad or 0))).argmin()
        cutout = self._cutouts[indices[best]]
        if mirrors[best] > 0:
            return cutout
        return replace(cutout, spheres=cutout.spheres * [1, -1, 1, 1, 1], aspect_rad=-self._aspects_rad[indices[best]])
