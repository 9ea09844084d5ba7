"""A recorded image as another camera, on another mount, might have taken it. None of this is a fault.

Images are (height, width, 3) uint8, BGR. Each effect stays well short of a mild fault that resembles it.
"""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

MAX_SOFTNESS_PX = 0.75
JPEG_QUALITIES = (45, 95)
MAX_DAY_NOISE_GREYS = 3.0
MAX_DARK_NOISE_GREYS = 7.0
MAX_BONNET_SHARE = 0.2  # of the image's height
MAX_WALL_SHARE = 0.5  # of its width


def in_plainer_scene(pixels: NDArray, rng: Generator) -> NDArray:
    """Return the image, now and then with open sky, a blank wall or the vehicle's bonnet in it."""
    for add, share in ((_add_open_sky, 0.1), (_add_blank_wall, 0.1), (_add_bonnet, 0.15)):
        if rng.random() < share:
            pixels = add(pixels, rng)
    return pixels


def through_random_camera(pixels: NDArray, is_dark: bool, rng: Generator) -> NDArray:
    """Return the image through a random lens, sensor and encoder. In the dark, the sensor's gain makes more noise."""
    if rng.random() < 0.25:
        pixels = _add_vignetting(pixels, rng)
    if rng.random() < 0.25:
        pixels = cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.3, MAX_SOFTNESS_PX))
    if rng.random() < (0.6 if is_dark else 0.2):
        pixels = _add_sensor_noise(pixels, MAX_DARK_NOISE_GREYS if is_dark else MAX_DAY_NOISE_GREYS, rng)
    elif rng.random() < 0.25:
        sharpening = rng.uniform(0.2, 1)
        pixels = cv2.addWeighted(pixels, 1 + sharpening, cv2.GaussianBlur(pixels, (0, 0), 1), -sharpening, 0)
    if rng.random() < 0.2:
        _, jpeg = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(*JPEG_QUALITIES))])
        decoded = cv2.imdecode(jpeg, cv2.IMREAD_COLOR)
        assert decoded is not None
        pixels = decoded
    if rng.random() < 0.1:  # a monochrome camera
        pixels = cv2.cvtColor(cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)
    return pixels


def _add_vignetting(pixels: NDArray, rng: Generator) -> NDArray:
    across, down = _coordinates(pixels)
    gain = 1 - rng.uniform(0.1, 0.5) * (3.2 * (across - 0.5) ** 2 + 0.8 * (down - 0.5) ** 2)
    return cv2.convertScaleAbs(pixels * gain[..., None])


def _add_sensor_noise(pixels: NDArray, max_greys: float, rng: Generator) -> NDArray:
    """Add noise to the brightness or to each colour. Some cameras smooth it into coarser grain."""
    height, width = pixels.shape[:2]
    grain_px = rng.choice([1, 1, 1.5, 2])
    noise = rng.standard_normal((int(height / grain_px), int(width / grain_px), rng.choice([1, 3])), np.float32)
    enlarged = cv2.resize(noise, (width, height)).reshape(height, width, -1)
    return np.clip(pixels + rng.uniform(0.5, max_greys) * enlarged + 0.5, 0, 255).astype(np.uint8)


def _add_open_sky(pixels: NDArray, rng: Generator) -> NDArray:
    """Replace all above a low, ragged skyline with a blue or an overcast sky."""
    across, down = _coordinates(pixels)
    hills = np.interp(across, np.linspace(0, 1, 6), rng.normal(0, 0.04, 6))
    treetops = np.interp(across, np.linspace(0, 1, 90), rng.normal(0, 0.012, 90))
    skyline = rng.uniform(0.25, 0.5) + hills + treetops
    colour = rng.uniform(150, 255) * (1 - rng.uniform(0, 0.45) * np.array([0, 0.5, 1], np.float32))
    sky = colour * (1 + rng.uniform(0, 0.5) * down + 0.1 * rng.normal() * across)[..., None]
    return _paste(pixels, sky, (skyline - down) * len(pixels))


def _add_blank_wall(pixels: NDArray, rng: Generator) -> NDArray:
    """Add a wall or the side of a truck. Unlike something on the lens, it has sharp edges and joints, and a foot."""
    across, down = _coordinates(pixels)
    if rng.random() < 0.5:
        across = 1 - across
    end = rng.uniform(0.15, MAX_WALL_SHARE)
    foot = rng.uniform(0.85, 1.1) - rng.uniform(0, 0.7) * across
    is_joint = (np.sqrt(end - np.minimum(across, end)) * rng.uniform(4, 14) % 1 < 0.05) | (down > foot - 0.04)
    shade = 1 + rng.normal(0, 0.15) * down + rng.normal(0, 0.3) * across - rng.uniform(0.1, 0.5) * is_joint
    shade += rng.uniform(0.003, 0.02) * rng.standard_normal(shade.shape, np.float32)
    colour = rng.uniform(70, 220) * rng.uniform(0.88, 1.12, 3)
    height, width = pixels.shape[:2]
    return _paste(pixels, colour * shade[..., None], np.minimum((end - across) * width, (foot - down) * height))


def _add_bonnet(pixels: NDArray, rng: Generator) -> NDArray:
    """Add a curved bonnet along the bottom, whose paint reflects the scene."""
    across, down = _coordinates(pixels)
    edge = 1 - rng.uniform(0.05, MAX_BONNET_SHARE) + rng.uniform(0.1, 0.7) * (across - rng.uniform(0.4, 0.6)) ** 2
    reflection = cv2.blur(cv2.flip(pixels, 0), (9, 3)).astype(np.float32)
    paint = np.exp(rng.uniform(2.3, 5)) * rng.uniform(0.7, 1.2, 3).astype(np.float32)
    return _paste(pixels, paint + rng.uniform(0.05, 0.4) * reflection, (down - edge) * len(pixels))


def _coordinates(pixels: NDArray) -> tuple[NDArray, NDArray]:
    """Return the (1, width) and (height, 1) coordinates of the pixels, from 0 to 1."""
    height, width = pixels.shape[:2]
    return np.linspace(0, 1, width, dtype=np.float32)[None], np.linspace(0, 1, height, dtype=np.float32)[:, None]


def _paste(pixels: NDArray, layer: NDArray, inside_px: NDArray) -> NDArray:
    """Show the layer where the (height, width) distance inside its outline is positive."""
    alpha = np.clip(inside_px, 0, 1).astype(np.float32)
    return cv2.blendLinear(pixels, cv2.convertScaleAbs(layer), 1 - alpha, alpha)
