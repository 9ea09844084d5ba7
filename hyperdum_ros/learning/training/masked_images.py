"""Images with a class mask and no calibration. They teach the camera what is where, and lend it real people to draw."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image

from hyperdum_ros.class_names import OTHER, class_of, is_person
from hyperdum_ros.errors import InputError
from hyperdum_ros.learning.training import augment
from hyperdum_ros.learning.training.conditions import at_night
from hyperdum_ros.learning.training.targets import BACKGROUND, CAMERA_CLASS, CAMERA_TARGETS, IGNORED
from hyperdum_ros.tasks.detection.layout import Layout

MASK_SUFFIX = ".mask.png"
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")
MAX_WIDTH = 768  # to which larger images are shrunk
NIGHT_SHARE = 0.2
OBJECT_SHARE = 0.3  # of a feature's pixels, from which it shows that object
MIN_SPRITE_HEIGHT = 28
SPRITE_SHAPES = (1.3, 4.5)  # height over width; other shapes are groups, or parts of a person
MIN_SPRITE_FILL = 0.35


@dataclass(frozen=True)
class MaskedImage:
    pixels: NDArray  # (height, width, 3) uint8, BGR
    classes: NDArray  # (height, width) uint8: BACKGROUND, or one more than a class's index


def read_masked_images(folders: Sequence[Path], names: Mapping[int, str], layout: Layout) -> list[MaskedImage]:
    """Read each NAME.mask.png with the image whose name starts with NAME and a dot. `names` are by mask value."""
    class_by_value = np.full(256, BACKGROUND, np.uint8)
    for value, name in names.items():
        if class_of(name, layout.classes) == OTHER:
            raise InputError(f"A mask's class '{name}' is none of the model's: {', '.join(layout.classes)}.")
        class_by_value[value] = class_of(name, layout.classes) + 1

    images = []
    for folder in folders:
        masks = sorted(folder.glob(f"*{MASK_SUFFIX}"))
        if not masks:
            raise InputError(f"{folder} has no masks. Each is NAME{MASK_SUFFIX}, beside an image such as NAME.jpg.")
        pictures = defaultdict(list)
        for path in sorted(set(folder.iterdir()) - set(masks)):
            if path.suffix.lower() in IMAGE_SUFFIXES:
                pictures[path.name.split(".")[0]].append(path)
        for mask in masks:
            matching = pictures[mask.name.split(".")[0]]
            if len(matching) != 1:
                raise InputError(
                    f"{mask} needs one image whose name is the same up to the first dot, not {len(matching)}."
                )
            images.append(_read_pair(matching[0], mask, class_by_value))
    if folders and not any(image.classes.any() for image in images):
        raise InputError("No mask has a pixel of a named value. Name the values, as in --mask-class 8=car.")
    return images


def _read_pair(picture: Path, mask: Path, class_by_value: NDArray) -> MaskedImage:
    try:
        with Image.open(picture) as opened:
            pixels = np.asarray(opened.convert("RGB"))[..., ::-1]
        with Image.open(mask) as opened:
            values = np.asarray(opened)  # of a palette image, these are its indices
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{picture} or {mask.name} cannot be read: {error}") from error
    if values.shape != pixels.shape[:2] or values.max() > 255:
        raise InputError(f"{mask} must have the size of {picture.name}, and one value from 0 to 255 for each pixel.")
    scale = min(MAX_WIDTH / pixels.shape[1], 1)
    size = (round(pixels.shape[1] * scale), max(round(pixels.shape[0] * scale), 1))
    classes = cv2.resize(class_by_value[values.astype(np.uint8)], size, interpolation=cv2.INTER_NEAREST_EXACT)
    return MaskedImage(cv2.resize(np.ascontiguousarray(pixels), size, interpolation=cv2.INTER_AREA), classes)


def sample_masked(image: MaskedImage, layout: Layout, rng: Generator) -> tuple[NDArray, NDArray]:
    """Return a random band of the image in the form of a cylindrical image, and its targets, which have no depths."""
    height, width = image.classes.shape
    object_rows = np.flatnonzero(image.classes.any(1))
    middle = object_rows[rng.integers(len(object_rows))] if len(object_rows) else height / 2
    band_width = max(int(width * rng.uniform(0.7, 1)), 1)
    band_height = np.clip(int(band_width * rng.uniform(0.3, 0.7)), 1, height)
    left = rng.integers(width - band_width + 1)
    top = int(np.clip(middle - band_height * rng.uniform(0.35, 0.65), 0, height - band_height))
    band = slice(top, top + band_height), slice(left, left + band_width)
    mirror = rng.choice([-1, 1])

    pixels = cv2.resize(image.pixels[band], (layout.strip_width, layout.strip_height), interpolation=cv2.INTER_AREA)
    pixels = augment.recolour(np.ascontiguousarray(pixels[:, ::mirror]), rng)
    if rng.random() < NIGHT_SHARE:
        pixels = at_night(pixels, rng)

    rows, columns = layout.feature_size
    targets = np.full((CAMERA_TARGETS, rows, columns), IGNORED)
    classes = image.classes[band][:, ::mirror]
    is_object = np.zeros((rows, columns), bool)
    for value in np.flatnonzero(np.bincount(classes.ravel())[1:]) + 1:
        share = cv2.resize((classes == value).astype(np.float32), (columns, rows), interpolation=cv2.INTER_AREA)
        targets[CAMERA_CLASS, share > OBJECT_SHARE] = value
        is_object |= share > 0
    targets[CAMERA_CLASS, ~is_object] = BACKGROUND
    return pixels, targets


def cut_out_people(images: Sequence[MaskedImage], layout: Layout) -> dict[str, list[NDArray]]:
    """Return the people who stand alone, by class, each as (height, width, 4) BGR and opacity."""
    sprites = defaultdict(list)
    for index, name in enumerate(layout.classes):
        for image in images if is_person(name) else ():
            _, blobs, extents, _ = cv2.connectedComponentsWithStats((image.classes == index + 1).astype(np.uint8))
            for blob, (left, top, width, height, area) in enumerate(extents[1:], start=1):
                has_shape = SPRITE_SHAPES[0] < height / width < SPRITE_SHAPES[1]
                if height >= MIN_SPRITE_HEIGHT and has_shape and area > MIN_SPRITE_FILL * width * height:
                    window = slice(top, top + height), slice(left, left + width)
                    opacity = np.where(blobs[window] == blob, 255, 0).astype(np.uint8)
                    sprites[name].append(np.dstack([image.pixels[window], opacity]))
    return dict(sprites)
