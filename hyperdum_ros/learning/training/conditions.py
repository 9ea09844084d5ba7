"""Synthetic night, dusk and low sun, made from (height, width, 3) uint8 BGR images that were taken by day."""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

NIGHT = "night"  # the context
DARK_ROAD_SHARE = 0.3  # of nights; the others are in a lit street
LAMP_REGION = 0.6  # the upper share of the image, in which lamps appear
WHITE = np.array([1, 1, 1])
RED = np.array([0.15, 0.15, 1])
GREEN = np.array([0.6, 1, 0.2])


def at_night(pixels: NDArray, rng: Generator) -> NDArray:
    """Return the image as it might look at night."""
    if rng.random() < DARK_ROAD_SHARE:
        return _dark_road(pixels, rng)
    return _lit_street(pixels, rng)


def at_dusk(pixels: NDArray, rng: Generator) -> NDArray:
    """Return the image at dusk. Unlike in an underexposed one, the sky and the first lamps stay bright."""
    scene = pixels.astype(np.float32)
    down = np.linspace(0, 1, len(pixels), dtype=np.float32)[:, None]
    ground_light = rng.uniform(0.25, 0.7)
    light = ground_light + (rng.uniform(0.75, 1.1) - ground_light) * _sky_mask(scene, down)
    tint = (1 - rng.uniform(-0.15, 0.25) * np.array([-0.3, 0.3, 1])).astype(np.float32)  # from reddish to blue
    lamps = cv2.GaussianBlur(_street_lamps(scene, WHITE, rng), (0, 0), 0.7)
    black_level = rng.uniform(0, 18)
    return cv2.convertScaleAbs(scene * light[..., None] * tint + rng.uniform(0.2, 0.8) * lamps + black_level)


def in_low_sun(pixels: NDArray, rng: Generator) -> NDArray:
    """Return the image in warm, hard light, with the sun's disc in any open sky. A clean lens adds no veil."""
    height, width = pixels.shape[:2]
    scene = pixels.astype(np.float32)
    down = np.linspace(0, 1, height, dtype=np.float32)[:, None]
    sun = np.zeros((height, width), np.float32)
    centre = (int(rng.integers(width)), int(height * rng.uniform(0.05, 0.35)))
    cv2.circle(sun, centre, int(rng.integers(2, 7)), 400, cv2.FILLED)
    sun = cv2.GaussianBlur(sun, (0, 0), 2) * _sky_mask(scene, down)
    warmth = (1 + rng.uniform(0, 0.2) * np.array([-1, 0, 0.7])).astype(np.float32)
    return cv2.convertScaleAbs(255 * cv2.pow(scene / 255, rng.uniform(1, 1.5)) * warmth + sun[..., None])


def _dark_road(pixels: NDArray, rng: Generator) -> NDArray:
    """Return a simple night, with a dark sky, a lit road, lamps and sensor noise."""
    height, width = pixels.shape[:2]
    light_at_top = rng.uniform(0.05, 0.3)
    light_at_bottom = rng.uniform(0.3, 0.9)
    tint = rng.uniform([0.6, 0.8, 0.9], 1.1)
    light = np.linspace(light_at_top, light_at_bottom, height)[:, None, None] * tint

    lamps = np.zeros(pixels.shape, np.float32)
    for _ in range(rng.integers(2, 14)):
        x = int(rng.integers(width))
        y = int(rng.integers(height * LAMP_REGION))
        radius = int(rng.integers(1, 4))
        colour = rng.uniform([80, 150, 300], 400)
        cv2.circle(lamps, (x, y), radius, colour.tolist(), cv2.FILLED)

    black_level = rng.uniform(0, 20)
    night = pixels * light + cv2.GaussianBlur(lamps, (0, 0), 1.2) + black_level
    noise = rng.normal(0, rng.uniform(0.5, 3), (height, width, 1))
    return np.clip(night + noise, 0, 255).astype(np.uint8)


def _lit_street(pixels: NDArray, rng: Generator) -> NDArray:
    """Return a night with no sky, pools of light and lamps with halos, by a camera that lifts and smooths shadows."""
    height, width = pixels.shape[:2]
    scene = pixels.astype(np.float32)
    down = np.linspace(0, 1, height, dtype=np.float32)[:, None]
    light = _street_light(down, width, rng) * (1 - _sky_mask(scene, down))
    tint = (1 - rng.uniform(-0.1, 0.7) * np.array([1, 0.4, 0])).astype(np.float32)  # from bluish to orange
    lamps = _street_lamps(scene, tint, rng)
    night = scene * light[..., None] * tint + rng.uniform(0, 2) * _halos(lamps)

    night = cv2.GaussianBlur(night + lamps, (0, 0), rng.uniform(0.2, 0.7))
    black_level = rng.uniform(2, 35) * (1 + tint) / 2
    noise = rng.uniform(0, 2.5) * rng.standard_normal((height, width, 1), np.float32)
    return np.clip(night + black_level + noise, 0, 255).astype(np.uint8)


def _sky_mask(scene: NDArray, down: NDArray) -> NDArray:
    """Return a (height, width) mask from 0 to 1 of what is both bright and high in the image."""
    bright = np.clip((scene.max(2) - 130) / 60, 0, 1)
    high = np.clip(2.2 - 4 * down, 0, 1)
    return cv2.GaussianBlur(bright * high, (0, 0), 1)


def _street_light(down: NDArray, width: int, rng: Generator) -> NDArray:
    """Return a (height, width) gain with smooth pools of light, which grows towards the bottom of the image."""
    pools = cv2.resize(rng.standard_normal((3, 7), np.float32), (width, len(down)), interpolation=cv2.INTER_CUBIC)
    contrast = rng.uniform(0.2, 0.9)
    gradient = rng.uniform(0, 2)
    log_exposure = rng.uniform(-1.7, -0.3)
    return np.minimum(np.exp(contrast * pools + gradient * (down - 0.7) + log_exposure), 1.1)


def _street_lamps(scene: NDArray, tint: NDArray, rng: Generator) -> NDArray:
    """Return a black image like the scene, with street lamps, headlights, tail lights and traffic lights on it."""
    height, width = scene.shape[:2]
    colours = (tint, WHITE, RED, GREEN)
    lamps = np.zeros_like(scene)
    for _ in range(rng.integers(3, 25)):
        x = int(rng.integers(width))
        y = int(height * rng.uniform(0, LAMP_REGION))
        colour = colours[rng.choice(len(colours), p=[0.45, 0.35, 0.15, 0.05])]
        radius = int(rng.exponential(1.1))
        brightness = rng.uniform(200, 900)
        cv2.circle(lamps, (x, y), radius, (brightness * colour).tolist(), cv2.FILLED)
    return lamps


def _halos(lamps: NDArray) -> NDArray:
    """Return the lamps with a wide blur, which is cheaper at a quarter of the size."""
    small = cv2.resize(lamps, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
    return cv2.resize(cv2.GaussianBlur(small, (0, 0), 1.5), None, fx=4, fy=4)
