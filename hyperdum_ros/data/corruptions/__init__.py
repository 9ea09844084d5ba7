"""A seeded library of synthetic sensor faults, which are applied to clean data.

A fault is a function of the data, a severity from 0 to 1 and two random generators. `static_rng` draws what stays the
same while the fault lasts, such as where the mud is. `frame_rng` draws what changes with every frame, such as noise.
`Corruption` seeds both and applies the fault.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from importlib import import_module

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from hyperdum_ros.errors import InputError
from hyperdum_ros.frame import Frame, Image
from hyperdum_ros.sensors.kinds import SENSOR_KINDS

type Fault = Callable[[NDArray, float, Generator, Generator], NDArray]

FAULTS_BY_SENSOR: dict[str, dict[str, Fault]] = {
    kind: {fault.__name__: fault for fault in import_module(SENSOR_KINDS[kind].corruptions).FAULTS}
    for kind in sorted(SENSOR_KINDS)
}
FAULTS = {name: fault for faults in FAULTS_BY_SENSOR.values() for name, fault in faults.items()}
# These are kept out of the training and tuning of every network and gate.
UNSEEN = ("frost", "spray", "rain", "cut_short")
SEVERITIES = {"mild": 1 / 3, "middle": 2 / 3, "severe": 1.0}
SEEDS_PER_RIG = 32  # no rig has more sensors of one kind


@dataclass(frozen=True)
class Corruption:
    """One fault at one severity. The same seed and stamp give the same result, and the input is never changed.

    Args:
        kind: The fault's name, which is a key of `FAULTS`, such as "fog" or "mud".
        severity: Above 0 and at most 1. `SEVERITIES` names three levels.
        seed: Chooses the variant of the fault, such as where the mud is.

    Raises:
        InputError: There is no such fault, or the severity is out of range.

    Example:
        frame, labels = next(simulate(seed=0, frames=1))
        foggy = Corruption("fog", severity=0.8).of_all(frame)
        print(len(frame.points), len(foggy.points))
    """

    kind: str
    severity: float
    seed: int = 0

    def __post_init__(self) -> None:
        if self.kind not in FAULTS:
            raise InputError(f"There is no fault '{self.kind}'; use one of {', '.join(FAULTS)}.")
        if not 0 < self.severity <= 1:
            raise InputError(f"A fault's severity is {self.severity}; it must be above 0 and at most 1.")

    @property
    def sensor(self) -> str:
        """The kind of sensor that this fault applies to."""
        return next(sensor for sensor, faults in FAULTS_BY_SENSOR.items() if self.kind in faults)

    def of_pixels(self, pixels: NDArray, stamp_ns: int = 0) -> NDArray:
        """Return a corrupted copy of a camera's image.

        Args:
            pixels: (height, width, 3) uint8, BGR. The result has the same shape.
            stamp_ns: Seeds what changes from frame to frame.
        """
        return self._apply(pixels, stamp_ns)

    def of_points(self, points: NDArray, origin: NDArray, stamp_ns: int = 0) -> NDArray:
        """Return a lidar's or a radar's corrupted cloud as (M, 3) float32. A fault may add or remove points.

        Args:
            points: (N, 3) float32, in metres, with z up.
            origin: (3,) the sensor's position, in the same frame.
            stamp_ns: Seeds what changes from frame to frame.
        """
        origin = origin.astype(np.float32)
        return self._apply(points - origin, stamp_ns) + origin

    def of_all(self, frame: Frame) -> Frame:
        """Return the frame with every sensor of the fault's kind corrupted, each with a seed of its own."""
        for index, topic in enumerate(frame.kinds[self.sensor]):
            variant = replace(self, seed=self.seed * SEEDS_PER_RIG + index)
            frame = variant.of_frame(frame, topic)
        return frame

    def of_frame(self, frame: Frame, topic: str) -> Frame:
        """Return the frame with the sensor on `topic` corrupted. A sensor that gave no data is left as it is."""
        data = frame.sensors.get(topic)
        if data is None:
            return frame
        if isinstance(data, Image):
            pixels = self.of_pixels(data.pixels, frame.stamp_ns)
            return frame.having({topic: replace(data, pixels=pixels)})

        if topic in frame.intensities:
            rays = np.c_[data - frame.origin(topic), frame.intensities[topic]].astype(np.float32)
            rays = self._apply(rays, frame.stamp_ns)
            points = rays[:, :3] + frame.origin(topic).astype(np.float32)
            frame = replace(frame, intensities=frame.intensities | {topic: rays[:, 3]})
        else:
            points = self.of_points(data, frame.origin(topic), frame.stamp_ns)
        if topic in frame.scans and not len(points):  # the decoder rejects a lidar's empty cloud too
            return frame.without([topic])
        return frame.having({topic: points})

    def _apply(self, data: NDArray, stamp_ns: int) -> NDArray:
        static_rng = np.random.default_rng([self.seed, 0])
        frame_rng = np.random.default_rng([self.seed, 1, abs(stamp_ns)])
        return FAULTS[self.kind](data, self.severity, static_rng, frame_rng)


def training_fault(faults: Mapping[str, Fault], rng: Generator, min_severity: float = 0.2) -> Corruption:
    """Draw one of the faults, but never an `UNSEEN` one, with a random severity and seed."""
    kinds = [kind for kind in faults if kind not in UNSEEN]
    kind = kinds[rng.integers(len(kinds))]
    severity = min(rng.uniform(min_severity, 1.05), 1)  # the overshoot makes full severity come up too
    seed = int(rng.integers(2**31))
    return Corruption(kind, severity, seed)
