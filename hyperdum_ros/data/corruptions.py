"""Sensor faults, made up from clean data. Each takes a severity from 0 (none) to 1, and a seeded generator."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Corruption = Callable[[NDArray, float, Generator], NDArray]
LIDAR_AT = np.array([0, 0, 1.8], np.float32)  # near enough for any car


def underexpose(pixels: NDArray, severity: float, rng: Generator) -> NDArray:
    """Severity 1 is black."""
    return cv2.convertScaleAbs(pixels, alpha=(1 - severity) ** 2)


def overexpose(pixels: NDArray, severity: float, rng: Generator) -> NDArray:
    return cv2.convertScaleAbs(pixels, alpha=1 + 9 * severity**2, beta=150 * severity**2)


def blur(pixels: NDArray, severity: float, rng: Generator) -> NDArray:
    return cv2.GaussianBlur(pixels, (0, 0), max(severity * pixels.shape[1] / 80, 0.1))


def fog(points: NDArray, severity: float, rng: Generator) -> NDArray:
    """Beams fade by Beer's law, there and back, and some of the lost ones echo from the fog itself.

    Severity 1 is an extinction of 0.05 a metre: a visibility of 60 m.
    """
    rays = points - LIDAR_AT
    range_m = np.maximum(np.linalg.norm(rays, axis=1), 1e-3)
    lost = rng.random(len(points)) > np.exp(-2 * 0.05 * severity * range_m)
    echo_m = 1.5 + rng.gamma(2, 2.0, len(points))
    echoes = lost & (echo_m < range_m) & (rng.random(len(points)) < 0.35)
    return np.concatenate([points[~lost], LIDAR_AT + rays[echoes] * (echo_m / range_m)[echoes, None]], dtype=np.float32)


def jitter(points: NDArray, severity: float, rng: Generator) -> NDArray:
    return points + rng.normal(0, 0.3 * severity, points.shape).astype(np.float32)


CAMERA_FAULTS: dict[str, Corruption] = {"underexposure": underexpose, "overexposure": overexpose, "blur": blur}
LIDAR_FAULTS: dict[str, Corruption] = {"fog": fog, "jitter": jitter}


def random_fault(faults: dict[str, Corruption], data: NDArray, rng: Generator, mildest: float = 0.2) -> NDArray:
    return list(faults.values())[rng.integers(len(faults))](data, min(rng.uniform(mildest, 1.1), 1), rng)
