"""Faults of a camera, on (height, width, 3) uint8 BGR pixels. Sizes are fractions of the image's width."""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

LAYER_WIDTH = 192  # smooth layers are made at this width, and then enlarged
MAX_NOISE_GREYS = 45
MAX_MUD_COVER = 0.4
GLARE_BGR = (235, 250, 255)
PIXELS_PER_RAINDROP = 300  # of the layer, at severity 1
MAX_TORN_SHARE = 0.6  # of the rows
TORN_SLICES = 16  # in an image's height, each of which is sent in packets of its own
LOST_GREY = 128  # what a decoder fills in
MAX_FROST_COVER = 0.8
FROST_BGR = (225, 215, 205)


def underexposure(pixels: NDArray, severity: float, static_rng: Generator, frame_rng: Generator) -> NDArray:
    """Lower the gain, or crush the shadows to black. Severity 1 gives a black image."""
    if static_rng.random() < 0.7:
        return cv2.convertScaleAbs(pixels, alpha=(1 - severity) ** 2)
    black_level = 255 * severity**1.5
    remaining_range = max(255 - black_level, 1)
    return cv2.addWeighted(pixels, 255 / remaining_range, pixels, 0, -black_level * 255 / remaining_range)


def overexposure(pixels: NDArray, severity: float, static_rng: Generator, frame_rng: Generator) -> NDArray:
    """Raise the gain up to tenfold. Half of the variants also lift the black level."""
    gain = 1 + 9 * severity**2
    offset = 150 * severity**2 if static_rng.random() < 0.5 else 0.0
    return cv2.convertScaleAbs(pixels, alpha=gain, beta=offset)


def blur(pixels: NDArray, severity: float, static_rng: Generator, frame_rng: Generator) -> NDArray:
    """Defocus with a standard deviation of up to 1/80 of the width, or add motion blur over up to 1/20 of it."""
    width = pixels.shape[1]
    if static_rng.random() < 0.6:
        return cv2.GaussianBlur(pixels, (0, 0), max(severity * width / 80, 0.1))
    radius = max(round(severity * width / 40), 1)
    angle = static_rng.normal(0, 0.7)
    end = np.round(radius * np.array([np.cos(angle), np.sin(angle)])).astype(int)
    side = 2 * radius + 1
    kernel = cv2.line(np.zeros((side, side), np.float32), (radius - end).tolist(), (radius + end).tolist(), 1)
    return cv2.filter2D(pixels, -1, kernel / kernel.sum())


def noise(pixels: NDArray, severity: float, static_rng: Generator, frame_rng: Generator) -> NDArray:
    """Add Gaussian noise of up to 45 grey levels, either to each colour or to the brightness."""
    channels = static_rng.choice([1, 3])
    unit_noise = frame_rng.standard_normal((*pixels.shape[:2], channels), np.float32)
    return np.clip(pixels + MAX_NOISE_GREYS * np.float32(severity) * unit_noise, 0, 255).astype(np.uint8)


def compression(pixels: NDArray, severity: float, static_rng: Generator, frame_rng: Generator) -> NDArray:
    """Compress as JPEG at up to twice this resolution. Severities 1/3, 2/3 and 1 give qualities 15, 7 and 3."""
    zoom = static_rng.uniform(1, 2)
    enlarged = cv2.resize(pixels, None, fx=zoom, fy=zoom)
    quality = round(33 * 0.09**severity)
    _, jpeg = cv2.imencode(".jpg", enlarged, [cv2.IMWRITE_JPEG_QUALITY, quality])
    decoded = cv2.imdecode(jpeg, cv2.IMREAD_COLOR)
    assert decoded is not None
    height, width = pixels.shape[:2]
    return cv2.resize(decoded, (width, height), interpolation=cv2.INTER_AREA)


def mud(pixels: NDArray, severity: float, static_rng: Generator, frame_rng: Generator) -> NDArray:
    """Cover up to 40% of the lens with blobs, from wet and dark to dry and pale, and from thin to opaque."""
    small = _at_layer_size(pixels)
    blobs_across = static_rng.uniform(2, 9)
    coarse = _smooth_noise(small, blobs_across, static_rng)
    detail_weight = static_rng.uniform(0.1, 0.5)
    thickness = coarse + detail_weight * _smooth_noise(small, 4 * blobs_across, static_rng)
    threshold = np.quantile(thickness, 1 - MAX_MUD_COVER * severity)
    edge_sharpness = np.exp(static_rng.uniform(1, 3.5))
    alpha = np.clip((thickness - threshold) * edge_sharpness, 0, 1)

    hue = 1 - static_rng.uniform(0, 1) * np.array([0.6, 0.3, 0])  # from grey to brown
    brightness = np.exp(static_rng.uniform(3, 5.3))
    mottling = static_rng.uniform(0, 0.15)
    shade = brightness * (1 + mottling * _smooth_noise(small, 25, static_rng))
    opacity = min(static_rng.uniform(0.4, 1.5), 1)
    background = cv2.GaussianBlur(small, (0, 0), static_rng.uniform(1, 4))
    layer = opacity * shade[..., None] * hue + (1 - opacity) * background
    return _overlay(pixels, layer, alpha)


def glare(pixels: NDArray, severity: float, static_rng: Generator, frame_rng: Generator) -> NDArray:
    """Add a low sun or a headlight: a white core, and a veil that fades with the distance from it."""
    rows, columns = _at_layer_size(pixels).shape[:2]
    y, x = np.ogrid[:rows, :columns]
    centre_x = static_rng.uniform(0.15, 0.85) * columns
    centre_y = static_rng.uniform(0.25, 0.55) * rows
    distance = np.hypot(x - centre_x, y - centre_y) / columns
    radius = 0.2 * severity + 1e-6
    alpha = np.minimum(1.5 / (1 + (distance / radius) ** 2), 1)
    return _overlay(pixels, np.full((rows, columns, 3), GLARE_BGR), alpha)


def raindrops(pixels: NDArray, severity: float, static_rng: Generator, frame_rng: Generator) -> NDArray:
    """Cover up to a third of the lens with drops, each of which shows its surroundings upside down and out of focus."""
    background = cv2.GaussianBlur(_at_layer_size(pixels), (0, 0), 2)
    y, x = np.mgrid[: len(background), :LAYER_WIDTH].astype(np.float32)
    source_y = y.copy()
    source_x = x.copy()
    alpha = np.zeros_like(x)
    for _ in range(round(severity * x.size / PIXELS_PER_RAINDROP)):
        centre_y, centre_x, radius = static_rng.uniform([0, 0, 3], [*x.shape, 9])
        from_rim = radius - np.hypot(x - centre_x, (y - centre_y) / 1.2)  # a drop is taller than it is wide
        inside = from_rim > 0
        # A drop is a small lens: it mirrors the view about its centre, at half the size.
        source_y[inside] = 3 * centre_y - 2 * y[inside]
        source_x[inside] = 3 * centre_x - 2 * x[inside]
        alpha = np.maximum(alpha, np.clip(from_rim, 0, 1))
    refracted = cv2.remap(background, source_x, source_y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    brightened = refracted + 12.0
    return _overlay(pixels, brightened, alpha)


def torn(pixels: NDArray, severity: float, static_rng: Generator, frame_rng: Generator) -> NDArray:
    """Lose packets: up to 60% of the rows are grey, smeared, shifted sideways or from another moment.

    In half of the variants, the image does not recover, and the rows below those are lost too.
    """
    height, width = pixels.shape[:2]
    variant = static_rng.integers(4)
    recovers = static_rng.random() < 0.5
    middle = frame_rng.uniform(0.4, 0.65)
    top = int(height * (middle - MAX_TORN_SHARE * severity / 2))
    bottom = int(np.ceil(height * (middle + MAX_TORN_SHARE * severity / 2))) if recovers else height

    result = pixels.copy()
    match variant:
        case 0:
            result[top:bottom] = LOST_GREY
        case 1:
            result[top:bottom] = pixels[top]
        case 2:  # each slice starts at a wrong block, and from a wrong colour
            slice_height = max(height // TORN_SLICES, 1)
            for start in range(top, bottom, slice_height):
                rows = slice(start, min(start + slice_height, bottom))
                shifted = np.roll(pixels[rows], int(width * frame_rng.uniform(0.03, 0.3)), axis=1)
                colour_error = frame_rng.normal(0, 15 * severity, 3)
                result[rows] = np.clip(shifted + colour_error, 0, 255)
        case _:  # the vehicle has moved on and turned since
            zoom = 1 + 0.3 * severity
            shift = static_rng.choice([-1, 1]) * width * (0.03 + 0.15 * severity)
            matrix = np.array([[zoom, 0, shift + (1 - zoom) * width / 2], [0, zoom, (1 - zoom) * height / 2]])
            later = cv2.warpAffine(pixels, matrix, (width, height), borderMode=cv2.BORDER_REFLECT)
            result[top:bottom] = later[top:bottom]
    return result


def frost(pixels: NDArray, severity: float, static_rng: Generator, frame_rng: Generator) -> NDArray:
    """Grow frost from the rim over up to 80% of the lens. Its crystals scatter the view, and add a pale veil."""
    small = _at_layer_size(pixels)
    rows, columns = small.shape[:2]
    y, x = np.mgrid[:rows, :columns].astype(np.float32)
    from_centre = np.hypot(x / columns - 0.5, 0.5 * (y / rows - 0.5))
    crystals = _smooth_noise(small, 70, static_rng)
    thickness = from_centre + 0.07 * _smooth_noise(small, 6, static_rng) + 0.02 * crystals
    alpha = np.clip(25 * (thickness - np.quantile(thickness, 1 - MAX_FROST_COVER * severity)), 0, 1)

    scatter_x, scatter_y = 3 * static_rng.standard_normal((2, rows, columns), np.float32)
    scattered = cv2.remap(small, x + scatter_x, y + scatter_y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    veil = np.clip(static_rng.uniform(0.25, 0.5) + 0.08 * crystals, 0, 1)[..., None]
    daylight = np.percentile(small, 90) / 255  # the frost is only as bright as what shines on it
    layer = (1 - veil) * cv2.GaussianBlur(scattered, (0, 0), 1) + veil * daylight * np.array(FROST_BGR)
    return _overlay(pixels, layer, alpha)


def _at_layer_size(pixels: NDArray) -> NDArray:
    height, width = pixels.shape[:2]
    return cv2.resize(pixels, (LAYER_WIDTH, max(round(LAYER_WIDTH * height / width), 1)))


def _smooth_noise(like: NDArray, blobs_across: float, rng: Generator) -> NDArray:
    """Return smooth noise with the rows and columns of `like`, and a standard deviation of about 1."""
    rows, columns = like.shape[:2]
    coarse = rng.standard_normal((round(blobs_across * rows / columns) + 1, round(blobs_across) + 1))
    return cv2.resize(coarse, (columns, rows), interpolation=cv2.INTER_CUBIC)


def _overlay(pixels: NDArray, layer: NDArray, alpha: NDArray) -> NDArray:
    """Enlarge a (rows, columns, 3) layer and its (rows, columns) alpha, and blend the layer over the pixels."""
    height, width = pixels.shape[:2]
    layer = cv2.resize(np.clip(layer, 0, 255).astype(np.uint8), (width, height))
    alpha = cv2.resize(alpha.astype(np.float32), (width, height))
    return cv2.blendLinear(pixels, layer, 1 - alpha, alpha)


FAULTS = (underexposure, overexposure, blur, noise, compression, mud, glare, raindrops, torn, frost)
