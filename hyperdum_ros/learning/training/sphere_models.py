"""Synthetic people, cycles and street furniture, modelled as sets of spheres. The real drives hold few people.

A model stands on the origin, with x ahead, y to the left and z up. All lengths are in metres.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray

# A sphere is a row with its centre in the first three columns, and then these.
RADIUS = 3
PART = 4
PARTS = range(4)  # each is drawn in one colour
LEGS, COAT, SKIN, OBJECT = PARTS

UNCLASSED = "other"  # the label of an object of no class

SIDES = (1, -1)  # the sign of y on the left and on the right
ACCESSORIES = (  # the chance that a pedestrian has it, its two ends, and its radius
    (0.2, [-0.2, 0, 1.05], [-0.2, 0, 1.25], 0.14),  # a rucksack
    (0.15, [-0.1, 0.3, 0.6], [0.1, 0.3, 0.6], 0.12),  # a bag
    (0.15, [0, 0, 0.55], [0, 0, 0.9], 0.2),  # a skirt or a long coat
)
WHEEL_SPHERES = 28
RIDER_TORSO_M = 0.55


@dataclass(frozen=True)
class SphereModel:
    spheres: NDArray  # (N, 5)
    label: str | None  # None for what belongs to the background
    box_size: NDArray | None = None  # of a real object's label
    aspect_rad: float | None = None  # a real object has only the side that was seen: its yaw less its bearing then

    @property
    def is_real(self) -> bool:
        return self.aspect_rad is not None

    @cached_property
    def size(self) -> NDArray:
        """The length, width and height of its box, with the margin that real labels have."""
        if self.box_size is not None:
            return self.box_size
        x, y, z = (np.abs(self.spheres[:, :3]) + self.spheres[:, RADIUS, None]).max(0)
        return np.array([max(2 * x, 0.55) + 0.08, max(2 * y, 0.5) + 0.08, z + 0.04])


def pedestrian(rng: Generator) -> SphereModel:
    """Return a random person who stands or walks, and may carry something."""
    stride = rng.uniform(0.05, 0.38) * rng.choice([0, 1, -1])
    girth = rng.uniform(0.85, 1.3)
    feet = [[side * stride, side * rng.uniform(0.06, 0.16), 0.05] for side in SIDES]
    hands = []
    for side in SIDES:
        raised = [0.28, side * 0.12, 1.15]
        swinging = [-0.6 * side * stride, side * 0.25 * girth, 0.78]
        hands.append(raised if rng.random() < 0.25 else swinging)
    hip = np.array([0, 0, 0.9])
    neck = np.array([rng.uniform(0, 0.08), 0, 1.42])
    capsules = _body(hip, neck, feet, hands, girth)
    for chance, start, end, radius in ACCESSORIES:
        if rng.random() < chance:
            capsules.append(_capsule(start, end, radius))

    is_child = rng.random() < 0.06
    scale = rng.uniform(0.65, 0.85) if is_child else rng.normal(1, 0.055)
    spheres = np.concatenate(capsules)
    spheres[:, :PART] *= scale
    return SphereModel(spheres, "pedestrian")


def seated_person(rng: Generator) -> SphereModel:
    """Return a random person who sits on a bench or a kerb."""
    hip = np.array([-0.2, 0, rng.uniform(0.25, 0.55)])
    neck = hip + np.array([rng.uniform(-0.05, 0.2), 0, 0.5])
    feet = [[rng.uniform(0.25, 0.45), side * 0.13, 0.05] for side in SIDES]
    hands = [[0.15, side * 0.15, hip[2] + 0.12] for side in SIDES]
    return SphereModel(np.concatenate(_body(hip, neck, feet, hands, rng.uniform(0.9, 1.3))), "person_sitting")


def cycle(rng: Generator, ridden: bool = True) -> SphereModel:
    """Return a random bicycle or motorcycle. Without a rider, it is an object of no class."""
    is_motorcycle = rng.random() < 0.35
    tyre_radius = 0.07 if is_motorcycle else 0.035
    front_wheel = _wheel(rng.uniform(0.5, 0.62), tyre_radius)
    rear_wheel = _wheel(-rng.uniform(0.5, 0.62), tyre_radius)
    fork = _capsule([0.55, 0, 0.35], [0.38, 0, 1], 0.04)
    handlebar = _capsule([0.38, -0.28, 1.02], [0.38, 0.28, 1.02], 0.035)
    seat_post = _capsule([-0.05, 0, 0.3], [-0.25, 0, 0.92], 0.04)
    frame = _capsule([-0.6, 0, 0.62], [0.4, 0, 0.62], rng.uniform(0.17, 0.25) if is_motorcycle else 0.04)
    parts = [front_wheel, rear_wheel, fork, handlebar, seat_post, frame]
    if not ridden:
        return SphereModel(np.concatenate(parts), UNCLASSED)
    return SphereModel(np.concatenate(parts + _rider(rng)), "cyclist")


def furniture(rng: Generator) -> SphereModel:
    """Return something that might be taken for a person.

    It is made in the same way as the people, so that looking synthetic does not give a person away.
    """
    kind = rng.integers(6)
    trunk_radius = rng.uniform(0.04, 0.25)
    match kind:
        case 0:
            parts = _pole(trunk_radius, rng)
        case 1:
            parts = _sign(rng)
        case 2:
            parts = _bollard_or_bin(rng)
        case 3:
            parts = _bush(rng)
        case 4:
            parts = _young_tree(trunk_radius / 2 + 0.03, rng)
        case _:
            return cycle(rng, ridden=False)
    return SphereModel(np.concatenate(parts), None)


def _capsule(start: ArrayLike, end: ArrayLike, radius: float, part: int = OBJECT) -> NDArray:
    """Return (N, 5) overlapping spheres along a line."""
    length = np.linalg.norm(np.subtract(end, start))
    count = int(length / (1.1 * radius)) + 2
    return _spheres(np.linspace(np.array(start), np.array(end), count), radius, part)


def _spheres(centres: NDArray, radius: ArrayLike, part: int = OBJECT) -> NDArray:
    """Return (N, 5) spheres at (N, 3) centres, with one radius for all or one for each."""
    return np.c_[centres, np.full(len(centres), radius), np.full(len(centres), part)]


def _body(
    hip: NDArray, neck: NDArray, feet: Sequence[ArrayLike], hands: Sequence[ArrayLike], girth: float
) -> list[NDArray]:
    head = neck + np.array([0.02, 0, 0.19])
    capsules = [_capsule(head - [0, 0, 0.06], head, 0.095, SKIN)]
    for side, foot, hand in zip(SIDES, feet, hands, strict=True):
        outwards = np.array([0, side, 0])
        knee = (hip + 0.09 * outwards + foot) / 2 + [0.04, 0, 0]
        chest = neck + 0.07 * outwards - [0, 0, 0.08]
        shoulder = neck + 0.19 * girth * outwards - [0, 0, 0.04]
        capsules += [
            _capsule(hip + 0.08 * outwards, knee, 0.088 * girth, LEGS),
            _capsule(knee, foot, 0.062 * girth, LEGS),
            _capsule(hip + 0.06 * outwards, chest, 0.12 * girth, COAT),
            _capsule(shoulder, hand, 0.048 * girth, COAT),
        ]
    return capsules


def _wheel(hub_x: float, tyre_radius: float) -> NDArray:
    angles = np.linspace(0, 2 * np.pi, WHEEL_SPHERES)
    centres = np.c_[hub_x + 0.3 * np.cos(angles), np.zeros(WHEEL_SPHERES), 0.34 + 0.3 * np.sin(angles)]
    return _spheres(centres, tyre_radius)


def _rider(rng: Generator) -> list[NDArray]:
    lean = rng.uniform(0.05, 0.38)
    pedal_x, pedal_z = rng.uniform(-0.16, 0.16, 2)
    feet = [[side * pedal_x, side * 0.17, 0.3 + side * pedal_z] for side in SIDES]
    hands = [[0.38, side * 0.25, 1.03] for side in SIDES]
    hip = np.array([-0.25, 0, rng.uniform(0.88, 1.05)])
    neck = hip + np.array([lean, 0, np.sqrt(RIDER_TORSO_M**2 - lean**2)])
    return _body(hip, neck, feet, hands, girth=rng.uniform(0.9, 1.25))


def _pole(radius: float, rng: Generator) -> list[NDArray]:
    top_x, top_y = rng.normal(0, 0.1, 2)
    height = rng.uniform(2.6, 4.5)
    return [_capsule([0, 0, 0], [top_x, top_y, height], radius)]


def _sign(rng: Generator) -> list[NDArray]:
    height = rng.uniform(2.2, 3)
    half_width = rng.uniform(0.15, 0.4)
    row_heights = [height - drop for drop in (0, 0.13, 0.26, 0.39)]
    plate = [_capsule([0, -half_width, z], [0, half_width, z], 0.08) for z in row_heights]
    post = _capsule([0, 0, 0], [0, 0, height], 0.04)
    return [*plate, post]


def _bollard_or_bin(rng: Generator) -> list[NDArray]:
    radius = rng.uniform(0.06, 0.33)
    height = rng.uniform(0.65, 1.1)
    return [_capsule([0, 0, 0], [0, 0, height - radius], radius)]


def _bush(rng: Generator) -> list[NDArray]:
    unit_centres = rng.uniform([-1, -1, 0.1], 1, (50, 3))
    extent = rng.uniform([0.3, 0.45, 0.6], [0.9, 0.9, 2])
    return [_foliage(unit_centres * extent, rng)]


def _young_tree(trunk_radius: float, rng: Generator) -> list[NDArray]:
    crown_height = rng.uniform(2.3, 3.2)
    crown = _foliage(rng.normal([0, 0, crown_height], 0.35, (40, 3)), rng)
    return [crown, _capsule([0, 0, 0], [0, 0, 2.4], trunk_radius)]


def _foliage(centres: NDArray, rng: Generator) -> NDArray:
    return _spheres(centres, rng.uniform(0.05, 0.2, len(centres)))
