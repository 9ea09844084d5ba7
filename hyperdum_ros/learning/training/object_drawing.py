"""Draws the objects that were added to a scan into a camera's cylindrical image."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from hyperdum_ros.learning.training.examples import CameraImage, Example
from hyperdum_ros.learning.training.sphere_models import PART, PARTS, RADIUS, SKIN
from hyperdum_ros.learning.training.synthetic_objects import PlacedObject
from hyperdum_ros.tasks.detection.boxes import CENTRE, HEIGHT
from hyperdum_ros.tasks.detection.cylindrical_images import CylindricalView

# The share of visible objects that are drawn. The camera knows few real people, so the network must not learn to
# reject a person whom the camera does not confirm.
DRAWN_SHARE = 0.7
SPRITE_SHARE = 0.75  # of the synthetic people, who are drawn as a real one
SUBPIXEL_BITS = 4  # of the coordinates that OpenCV draws with


def draw_objects(
    camera: CameraImage,
    example: Example,
    placed: Sequence[PlacedObject],
    sprites: Mapping[str, Sequence[NDArray]],
    rng: Generator,
) -> tuple[CameraImage, list[int]]:
    """Draw most of the visible objects into a copy of the image. Return it, and the indices of those objects' boxes.

    A person is drawn as one of the `sprites` of its class. Without one, a real cutout is not drawn.
    """
    visible = [one for one in placed if one.is_visible and rng.random() < DRAWN_SHARE]
    brightness = np.mean(cv2.mean(camera.pixels)[:3])
    pixels = camera.pixels.copy()
    drawn = []
    for one in sorted(visible, key=lambda one: -np.hypot(*one.box[:2])):  # near ones are drawn over far ones
        centre = example.ground.raised(one.box[None, CENTRE])
        across, _, _ = camera.view.locate(centre)
        if not -0.1 < across[0] < 1.1:
            continue
        own_sprites = sprites.get(one.model.label or "", ())
        if own_sprites and (one.model.is_real or rng.random() < SPRITE_SHARE):
            sprite = own_sprites[int(rng.integers(len(own_sprites)))]
            _draw_sprite(pixels, camera.view, sprite, centre, one.box[HEIGHT], rng)
        elif one.model.is_real:
            continue
        else:
            spheres = one.spheres + np.array([0, 0, centre[0, 2] - one.box[2], 0, 0])
            _draw_spheres(pixels, camera.view, spheres, brightness, rng)
        if one.box_index is not None:
            drawn.append(one.box_index)
    return camera._replace(pixels=pixels), drawn


def _pixels_per_radian(pixels: NDArray, view: CylindricalView) -> NDArray:
    height, width = pixels.shape[:2]
    return np.array([width / abs(view.left - view.right), height / (view.top - view.bottom)])


def _draw_sprite(
    pixels: NDArray, view: CylindricalView, sprite: NDArray, centre: NDArray, height_m: float, rng: Generator
) -> None:
    """Blend a (height, width, 4) picture into the image in place, as tall as its object at the (1, 3) centre."""
    across, down, range_m = view.locate(centre)
    size_m = np.array([sprite.shape[1] / sprite.shape[0], 1]) * height_m
    width, height = np.clip(size_m / range_m * _pixels_per_radian(pixels, view), 1, 2 * len(pixels)).round().astype(int)
    sprite = cv2.resize(sprite, (width, height), interpolation=cv2.INTER_AREA)[:, :: rng.choice([-1, 1])]
    left = round(across[0] * pixels.shape[1] - width / 2)
    top = round(down[0] * pixels.shape[0] - height / 2)
    window = pixels[max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)]
    sprite = sprite[max(-top, 0) :, max(-left, 0) :][: window.shape[0], : window.shape[1]]
    opacity = sprite[..., 3:] / 255
    colours = np.minimum(sprite[..., :3] * rng.uniform(0.7, 1.7), 255)
    window[:] = opacity * colours + (1 - opacity) * window


def _draw_spheres(pixels: NDArray, view: CylindricalView, spheres: NDArray, brightness: float, rng: Generator) -> None:
    """Draw one object in place, with a random colour for each of its parts."""
    log_lightness = rng.normal(-0.7, 0.7, (len(PARTS), 1))
    log_tint = rng.normal(0, 0.25, (len(PARTS), 3))
    part_colours = np.exp(log_lightness + log_tint)
    part_colours[SKIN] = rng.uniform(0.3, 1.3) * np.array([0.7, 0.85, 1.15])
    across, down, range_m = view.locate(spheres[:, :3])

    shading = rng.uniform(0.8, 1.2, (len(spheres), 1))
    colours = brightness * part_colours[spheres[:, PART].astype(int)] * shading
    height, width = pixels.shape[:2]
    centres = np.c_[across * width, down * height] - 0.5
    radii = np.clip((spheres[:, RADIUS] / range_m)[:, None] * _pixels_per_radian(pixels, view) - 0.5, 0, height)
    for centre, axes, colour in zip(_fixed_point(centres), _fixed_point(radii), colours.tolist(), strict=True):
        cv2.ellipse(pixels, centre, axes, 0, 0, 360, colour, cv2.FILLED, cv2.LINE_AA, SUBPIXEL_BITS)


def _fixed_point(pixels: NDArray) -> list[list[int]]:
    return (2**SUBPIXEL_BITS * pixels).astype(int).tolist()
