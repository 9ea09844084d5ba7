"""Adds objects to a real frame, by casting its own lidar's beams at sphere models and at real cutouts."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from hyperdum_ros.class_names import OTHER, are_road_users, class_of, is_person, usual_name
from hyperdum_ros.learning.training import augment, sphere_models
from hyperdum_ros.learning.training.cutouts import CutoutBank, shrunk
from hyperdum_ros.learning.training.examples import Example
from hyperdum_ros.learning.training.sphere_models import UNCLASSED, SphereModel
from hyperdum_ros.learning.training.sphere_raycast import beam_pattern, scan_spheres
from hyperdum_ros.rotations import turn
from hyperdum_ros.tasks.detection.boxes import LENGTH, WIDTH, XY, YAW, footprint_overlaps
from hyperdum_ros.tasks.detection.history import thinned
from hyperdum_ros.tasks.detection.layout import Layout

SHARE_BY_MAKER: dict[Callable[[Generator], SphereModel], float] = {
    sphere_models.pedestrian: 0.3,
    sphere_models.seated_person: 0.05,
    sphere_models.cycle: 0.07,
    sphere_models.furniture: 0.58,
}
MODEL_COUNT = 900
CLUTTER_COUNT = 300  # of shrunk vehicles
# The most attempts to place each kind of object, in one crop.
MAX_VEHICLES = 14
MAX_PEOPLE = 7
MAX_MODELS = 9
MAX_CLUTTER = 2
GROUP_SHARE = 0.4  # of people, who stand beside the previous one
PARKED_SHARE = 0.55  # of vehicles, which stand in a row with another
CLOSE_SHARE = 0.2  # of people and furniture, if the crop holds the lidar
SHADOW_REACH = 1.6  # times the reach, which takes in the corners of a turned crop
LIDAR_NOISE_M = 0.02
MIN_VISIBLE_SHARE = 0.6  # of an object's beams, for the camera to see it too
MAX_EARLIER_RETURNS = 200  # in one scan, which fill about all of an object's voxels
MOVING_SHARE = 0.35
SPEEDS_MPS = {"pedestrian": (0.5, 2), "cyclist": (1, 9), "car": (1, 14), "truck": (1, 14)}  # others stand still


@dataclass(frozen=True)
class PlacedObject:
    model: SphereModel
    spheres: NDArray  # (N, 5) as in the model, but in the example's frame
    box: NDArray  # (7,)
    box_index: int | None  # among the example's boxes; None for what belongs to the background
    is_visible: bool  # whether most of it is in sight


class SyntheticObjects:
    """A library of objects to add to examples: fixed sphere models, and the real `cutouts` that it is given."""

    def __init__(self, layout: Layout, cutouts: Sequence[SphereModel] = ()) -> None:
        rng = np.random.default_rng(0)
        self._classes = layout.classes
        self._beam_patterns: dict[tuple[str, int, int], NDArray] = {}
        clutter = [cutout for cutout in cutouts if cutout.label == UNCLASSED]
        people = [cutout for cutout in cutouts if is_person(cutout.label or "")]
        vehicles = [cutout for cutout in cutouts if cutout.label != UNCLASSED and not is_person(cutout.label or "")]
        self._models = []
        if are_road_users(layout.classes):  # or what is taught as background might be of one of the user's classes
            makers = list(SHARE_BY_MAKER)
            chosen = rng.choice(len(makers), MODEL_COUNT, p=list(SHARE_BY_MAKER.values()))
            self._models = [makers[index](rng) for index in chosen]
            clutter += [shrunk(vehicles[index], rng) for index in rng.permutation(len(vehicles))[:CLUTTER_COUNT]]
        self._vehicles = CutoutBank(vehicles)
        self._people = CutoutBank(people)
        self._clutter = CutoutBank(clutter)

    def add_to(
        self, example: Example, centre: NDArray, reach_m: float, rng: Generator, with_vehicles: bool = True
    ) -> tuple[Example, list[PlacedObject]]:
        """Add some objects within reach of the (2,) centre: alone, in groups and rows, and beside vehicles and walls.

        Return the example with their returns, shadows and boxes, and the objects as they were placed. Vehicles cannot
        be drawn into an image, so they are only for crops in which the lidar alone would see them.
        """
        scene = _Scene(example, self._beams_of(example), self._classes, centre, reach_m, rng)
        if with_vehicles:
            for _ in range(rng.integers(MAX_VEHICLES + 1)):
                scene.add_vehicle(self._vehicles)
        banks = [self._people] * rng.integers(MAX_PEOPLE + 1) + [self._clutter] * rng.integers(MAX_CLUTTER + 1)
        for bank in banks:
            position = scene.small_objects_position()
            scene.add(bank.draw(math.dist(position, example.origin[:2]), rng), position)
        for index in rng.integers(MODEL_COUNT, size=rng.integers(MAX_MODELS + 1) if self._models else 0):
            scene.add(self._models[index], scene.small_objects_position())
        return scene.example(), scene.placed

    def _beams_of(self, example: Example) -> NDArray:
        key = example.source, example.stamp_ns, len(example.points)
        if key not in self._beam_patterns:
            self._beam_patterns[key] = beam_pattern(example.points - example.origin)
        return self._beam_patterns[key]


class _Scene:
    """An example to which objects are being added."""

    def __init__(
        self, example: Example, beams: NDArray, classes: Sequence[str], centre: NDArray, reach_m: float, rng: Generator
    ) -> None:
        self.placed: list[PlacedObject] = []
        self._original = example
        self._origin = example.origin.astype(float)
        self._beams = beams
        self._class_names = classes
        self._centre = centre
        self._reach_m = reach_m
        self._rng = rng
        # Only points around the reach, or between it and the lidar, can hide an object or lie in a shadow that matters.
        low = np.minimum(centre - SHADOW_REACH * reach_m, self._origin[:2]).astype(np.float32)
        high = np.maximum(centre + SHADOW_REACH * reach_m, self._origin[:2]).astype(np.float32)
        x, y, _ = example.points.T
        is_near = (x > low[0]) & (x < high[0]) & (y > low[1]) & (y < high[1])
        self._far_points = example.points.compress(~is_near, 0)
        self._points = example.points.compress(is_near, 0)
        self._is_unoccluded = np.ones(len(self._points), bool)
        self._boxes = example.boxes.astype(float)
        self._classes = example.classes
        self._history = [example.history]
        self._last_person: NDArray | None = None
        sample = example.points[rng.integers(len(example.points), size=400), :2]
        self._seen_places = sample[self._is_within_reach(sample)]

    def example(self) -> Example:
        points = np.concatenate([self._points.compress(self._is_unoccluded, 0), self._far_points])
        history = np.concatenate(self._history, dtype=np.float32)
        return replace(self._original, points=points, boxes=self._boxes, classes=self._classes, history=history)

    def add_vehicle(self, bank: CutoutBank) -> None:
        """Try to add a vehicle: beside or behind another and parallel to it, or anywhere."""
        rng = self._rng
        neighbours = self._boxes[self._is_within_reach(self._boxes) & (self._boxes[:, LENGTH] > 3)]
        if not len(neighbours) or rng.random() > PARKED_SHARE:
            position = self._open_position()
            self.add(bank.draw(math.dist(position, self._origin[:2]), rng), position)
            return
        neighbour = neighbours[rng.integers(len(neighbours))]
        side = rng.choice([-1, 1])
        if rng.random() < 0.6:
            offset_m = [rng.normal(0, 0.3), side * (neighbour[WIDTH] / 2 + rng.uniform(1.3, 2.1))]
        else:
            offset_m = [side * (neighbour[LENGTH] / 2 + rng.uniform(2.8, 5)), rng.normal(0, 0.2)]
        position = neighbour[XY] + turn(neighbour[YAW])[:2, :2] @ offset_m
        aspect_rad = neighbour[YAW] - self._bearing_of(position)
        self.add(bank.draw(math.dist(position, self._origin[:2]), rng, aspect_rad), position)

    def small_objects_position(self) -> NDArray:
        """Return a (2,) position: beside a person or a box, close to the lidar, or in the open."""
        rng = self._rng
        if self._last_person is not None and rng.random() < GROUP_SHARE:
            bearing = rng.uniform(0, 2 * np.pi)
            return self._last_person + np.array([math.cos(bearing), math.sin(bearing)]) * rng.uniform(0.6, 1.6)
        if rng.random() < CLOSE_SHARE and self._is_within_reach(self._origin[None])[0]:
            ray = self._open_position() - self._origin[:2]
            return self._origin[:2] + ray * rng.uniform(1.3, 7) / (math.hypot(*ray) + 1e-3)
        boxes = self._boxes[self._is_within_reach(self._boxes)]
        if rng.random() < 0.3 and len(boxes):
            box = boxes[rng.integers(len(boxes))]
            direction = rng.uniform(-1, 1, 2)
            half_size_m = box[3:5] / 2 + rng.uniform(0.25, 0.9)
            return box[XY] + turn(box[YAW])[:2, :2] @ (direction / np.abs(direction).max() * half_size_m)
        return self._open_position()

    def add(self, model: SphereModel | None, position: NDArray) -> None:
        """Set the object down at the (2,) position, unless something stands there or no beam reaches it."""
        if model is None:
            return
        rng = self._rng
        yaw = rng.uniform(-np.pi, np.pi) if model.aspect_rad is None else model.aspect_rad + self._bearing_of(position)
        scale = rng.uniform(0.94, 1.14) if model.is_real else 1.0
        size = model.size * scale
        ground_m = rng.normal(0, 0.04)
        box = np.array([*position, ground_m + size[2] / 2, *size, yaw])
        overlaps_m2 = footprint_overlaps(box[None].repeat(len(self._boxes), 0), self._boxes)
        if overlaps_m2.sum() > 0.05:
            return

        spheres = model.spheres * np.array([scale, scale, scale, scale, 1])
        spheres[:, :3] = spheres[:, :3] @ turn(yaw).T + [*position, ground_m]
        divergence = 0.0 if model.is_real else rng.random()  # a real cutout has been widened by its own lidar's beams
        hits, is_return = scan_spheres(
            self._points, self._is_unoccluded, self._origin, self._beams, spheres, box, divergence, rng.random()
        )
        if not len(hits):
            return
        if model.is_real:  # its spheres bulge beyond the points that they stand for
            in_box = (hits - box[:3]) @ turn(yaw)
            hits = in_box.clip(-size / 2, size / 2) @ turn(yaw).T + box[:3]
        returns = augment.drop_points(hits[is_return], (0.6, 1.6), rng)  # dark clothes and paint return little
        returns += rng.normal(0, LIDAR_NOISE_M, returns.shape)
        self._points = np.concatenate([self._points, returns], dtype=np.float32)
        self._is_unoccluded = np.concatenate([self._is_unoccluded, np.ones(len(returns), bool)])
        if len(self._original.history):
            self._history.append(_earlier_returns(hits, model.label, yaw, rng))

        box_index = len(self._boxes) if model.label else None
        self.placed.append(PlacedObject(model, spheres, box, box_index, is_return.mean() > MIN_VISIBLE_SHARE))
        if model.label:
            class_index = OTHER if model.label == UNCLASSED else class_of(model.label, self._class_names)
            self._boxes = np.concatenate([self._boxes, box[None]])
            self._classes = np.append(self._classes, class_index)
            if is_person(model.label):
                self._last_person = position

    def _open_position(self) -> NDArray:
        """Return a (2,) position in front of something that the lidar sees, or anywhere within reach."""
        rng = self._rng
        if len(self._seen_places) and rng.random() < 0.7:
            rays = self._seen_places[rng.integers(len(self._seen_places), size=3)] - self._origin[:2]
            ray = rays[np.square(rays).sum(1).argmax()]
            return self._origin[:2] + ray * (1 - rng.uniform(0.5, 4) / max(math.hypot(*ray), 5))
        return self._centre + rng.uniform(-self._reach_m, self._reach_m, 2)

    def _is_within_reach(self, rows: NDArray) -> NDArray:
        return np.abs(rows[:, :2] - self._centre).max(1) < self._reach_m

    def _bearing_of(self, position: NDArray) -> float:
        return math.atan2(position[1] - self._origin[1], position[0] - self._origin[0])


def _earlier_returns(hits: NDArray, label: str | None, yaw: float, rng: Generator) -> NDArray:
    """Return what a history might hold of an object, which stands still or leaves a trail."""
    speeds_mps = SPEEDS_MPS.get(usual_name(label or UNCLASSED))
    speed_mps = rng.uniform(*speeds_mps) if speeds_mps and rng.random() < MOVING_SHARE else 0
    velocity_mps = speed_mps * np.array([math.cos(yaw), math.sin(yaw), 0])
    scans = []
    for age_s in rng.uniform(0.1, 0.3) + 0.3 * np.arange(rng.integers(1, 4)):
        chosen = hits[rng.integers(len(hits), size=min(int(len(hits) * rng.uniform(0, 1.3)), MAX_EARLIER_RETURNS))]
        scans.append(thinned(chosen - age_s * velocity_mps + rng.normal(0, [0.05, 0.05, 0.12], chosen.shape)))
    return np.concatenate(scans)
