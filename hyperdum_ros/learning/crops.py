"""Batches of augmented bird's-eye crops, each with the camera that faces it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from hyperdum_ros.data.corruptions import CAMERA_FAULTS, LIDAR_FAULTS, training_fault
from hyperdum_ros.detection.boxes import containing_box
from hyperdum_ros.detection.layout import HEAD_STRIDE, Layout
from hyperdum_ros.detection.lift import lift_table
from hyperdum_ros.detection.matching import OTHER
from hyperdum_ros.detection.raster import cell_centres, rasterise
from hyperdum_ros.detection.scoring import PEOPLE
from hyperdum_ros.detection.strips import View
from hyperdum_ros.detection.sweeps import SECTORS, make_sweep
from hyperdum_ros.hdc.spec import sector_of
from hyperdum_ros.learning import augment
from hyperdum_ros.learning.conditions import at_night
from hyperdum_ros.learning.examples import SIMULATED, Example
from hyperdum_ros.learning.pasting import ObjectBank, cutouts, oddments
from hyperdum_ros.learning.targets import IGNORED, box_targets, camera_targets

BATCH, CROP_CELLS = 12, 80
CAMERA_SHARE = 0.45  # of crops. The rest keep the lidar from leaning on a camera that has seen few scenes.
NO_LIDAR_SHARE = 0.15  # of crops with a camera
SIMULATED_SHARE, NIGHT_SHARE = 0.1, 0.15
LIDAR_FAULT_SHARE, CAMERA_FAULT_SHARE = 0.2, 0.35


@dataclass(frozen=True)
class Crop:
    maps: dict[str, NDArray]  # the raster and the targets
    centres: NDArray  # of the head's cells, in the example's own frame
    camera: tuple[NDArray, View, NDArray] | None  # strip, view and targets


class Crops:
    def __init__(self, examples: Sequence[Example], layout: Layout) -> None:
        self.examples, self.layout = examples, layout
        simulated = np.array([example.source == SIMULATED for example in examples])
        objects = cutouts([example for example in examples if example.source != SIMULATED])
        self._bank = ObjectBank([one for one in objects if one[2] != OTHER])
        self._people = ObjectBank([one for one in objects if one[2] != OTHER and layout.classes[one[2]] in PEOPLE])
        self._oddments = ObjectBank(oddments(objects, layout.classes))
        # A long drive repeats itself, and a busy frame has more to teach.
        lengths = Counter(example.source for example in examples)
        odds = np.sqrt([(1 + len(example.boxes)) / max(lengths[example.source], 60) for example in examples])
        if simulated.any() and not simulated.all():
            odds[simulated] *= SIMULATED_SHARE / (1 - SIMULATED_SHARE) * odds[~simulated].sum() / odds[simulated].sum()
        self._odds = odds / odds.sum()

    def batch(self, rng: Generator, device: torch.device, gated: bool = False) -> dict[str, Tensor]:
        crops = [
            self.crop(self.examples[rng.choice(len(self.examples), p=self._odds)], rng, gated) for _ in range(BATCH)
        ]
        return {name: tensor.to(device) for name, tensor in collate(crops, self.layout).items()}

    def crop(self, example: Example, rng: Generator, gated: bool = False) -> Crop:
        """For the gates, sensors may be faulty and the whole scan is swept. Objects of no class then count too."""
        layout, (matrix, shift) = self.layout, augment.random_motion(rng)
        side_m, focus = CROP_CELLS * layout.cell_m, self._focus(example, rng, gated)
        corner = (matrix @ focus)[:2] - side_m * rng.uniform(0.2, 0.8, 2)
        points = example.points @ matrix.T.astype(np.float32) + shift.astype(np.float32)
        x, y = points[:, 0] - corner[0], points[:, 1] - corner[1]
        inside = (x > 0) & (x < side_m) & (y > 0) & (y < side_m)
        points, surroundings = points[inside], points[~inside] if gated else points[:0]
        boxes = augment.move_boxes(example.boxes, matrix, shift)
        near = np.abs(boxes[:, :2] - corner - side_m / 2).max(1) < side_m / 2 + 3
        boxes, classes = boxes[near], example.classes[near]

        camera = self._camera(example, focus, rng, gated) if rng.random() < CAMERA_SHARE else None
        for bank in (self._bank, self._people, self._oddments) if gated else (self._bank,):
            for _ in range(0 if camera else rng.integers(8)):
                points, boxes, classes = bank.paste(points, boxes, classes, rng)
        points = augment.other_lidar(np.concatenate([points, surroundings]), rng)
        if gated:
            origin = matrix @ example.origin + shift
            sweep, usual = make_sweep(points, origin)
            if rng.random() < LIDAR_FAULT_SHARE:
                points = training_fault(LIDAR_FAULTS, rng).of_points(points, origin)
                sweep = make_sweep(points, origin, usual)[0]
            classes = np.where(classes == OTHER, len(layout.classes), classes)
        findable = np.isin(np.arange(len(boxes)), containing_box(points, boxes, 0.2))
        if camera and rng.random() < NO_LIDAR_SHARE:
            points = points[:0]
            findable &= np.abs(camera[1].locate((boxes[:, :3] - shift) @ np.linalg.inv(matrix).T)[0] - 0.5) < 0.5

        centres = cell_centres(corner, CROP_CELLS // HEAD_STRIDE, layout.head_cell_m)
        maps = box_targets(centres, boxes, np.where(findable, classes, OTHER), layout.head_cell_m)
        maps["raster"] = rasterise(points, corner[0], corner[1], CROP_CELLS, layout.cell_m)
        if gated:
            maps |= {"sweeps": sweep, "sectors": sector_of(centres[..., 0], centres[..., 1], SECTORS)}
        return Crop(maps, centres @ np.linalg.inv(matrix[:2, :2]).T, camera)

    def _focus(self, example: Example, rng: Generator, any_class: bool) -> NDArray:
        """A place to crop around: mostly an object, else anywhere that has points."""
        objects = example.boxes[
            (any_class | (example.classes != OTHER)) & (np.hypot(*example.boxes[:, :2].T) < self.layout.range_m), :3
        ]
        if len(objects) and rng.random() < 0.75:
            return objects[rng.integers(len(objects))]
        spots = example.points[rng.integers(len(example.points), size=6)]
        return spots[np.argmax(np.hypot(spots[:, 0], spots[:, 1]))]

    def _camera(
        self, example: Example, focus: NDArray, rng: Generator, faults: bool
    ) -> tuple[NDArray, View, NDArray] | None:
        facing = [(strip, view) for strip, view in example.strips if abs(view.locate(focus[None])[0][0] - 0.5) < 0.6]
        if not facing:
            return None
        strip, view = augment.reframe(*facing[rng.integers(len(facing))], rng)
        strip = augment.recolour(strip, rng)
        if rng.random() < NIGHT_SHARE:
            strip = (at_night if faults else augment.nightfall)(strip, rng)
        if faults and rng.random() < CAMERA_FAULT_SHARE:
            strip = training_fault(CAMERA_FAULTS, rng).of_pixels(strip)
        return strip, view, camera_targets(example, view, self.layout)


def collate(crops: Sequence[Crop], layout: Layout) -> dict[str, Tensor]:
    """The crops' cameras form one batch, into which each crop's lift table points."""
    cameras: list[tuple[NDArray, NDArray]] = []
    tables = []
    for crop in crops:
        views = [*[None] * len(cameras), crop.camera[1]] if crop.camera else []
        tables.append(lift_table(crop.centres, views, layout))
        if crop.camera:
            cameras.append((crop.camera[0], crop.camera[2]))
    blank = (
        np.zeros((layout.strip_height, layout.strip_width, 3), np.uint8),
        np.full((2, *layout.feature_size), IGNORED),
    )
    strips, targets = zip(*(cameras or [blank]), strict=True)
    lists = {name: [crop.maps[name] for crop in crops] for name in crops[0].maps}
    arrays = {**lists, "table": tables, "strips": list(strips), "camera_targets": list(targets)}
    return {name: torch.from_numpy(np.stack(parts)) for name, parts in arrays.items()}
