"""Batches of augmented bird's-eye crops, each with the camera that faces it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from hyperdum_ros.class_names import OTHER
from hyperdum_ros.data.corruptions import FAULTS_BY_SENSOR, Corruption, training_fault
from hyperdum_ros.frame import NO_POINTS, move_points
from hyperdum_ros.hdc.spec import sector_of
from hyperdum_ros.learning.training import augment
from hyperdum_ros.learning.training.camera_samples import CameraSample, facing_camera, sample_camera
from hyperdum_ros.learning.training.cutouts import cut_out_objects
from hyperdum_ros.learning.training.examples import Example, RadarCloud
from hyperdum_ros.learning.training.masked_images import MaskedImage, cut_out_people, sample_masked
from hyperdum_ros.learning.training.sphere_models import SphereModel
from hyperdum_ros.learning.training.synthetic_objects import PlacedObject, SyntheticObjects
from hyperdum_ros.learning.training.targets import CAMERA_TARGETS, IGNORED, box_targets, target_classes
from hyperdum_ros.scene.ground import Ground
from hyperdum_ros.sensors.kinds import CAMERA, LIDAR, RADAR
from hyperdum_ros.tasks.detection.boxes import containing_box
from hyperdum_ros.tasks.detection.cylindrical_images import blank_cylindrical_image
from hyperdum_ros.tasks.detection.layout import HEAD_STRIDE, HISTORY, Layout
from hyperdum_ros.tasks.detection.lift import plan_lift
from hyperdum_ros.tasks.detection.range_images import SECTORS, make_range_image, radar_range_image
from hyperdum_ros.tasks.detection.raster import cell_centres, rasterise

# Shares of all crops. Those with no camera or radar keep the network from relying on sensors that have seen little.
CAMERA_SHARE = 0.55
RADAR_SHARE = 0.65
SIMULATED_SHARE = 0.08
SYNTHETIC_OBJECT_SHARE = 0.8
OBJECT_FOCUS_SHARE = 0.7
LIDAR_FOCUS_SHARE = 0.08
HISTORY_SHARE = 0.75
ROOF_SHARE = 0.15
# Shares of the crops with a camera.
NO_LIDAR_SHARE = 0.17
MISALIGNED_SHARE = 0.4
# Shares of the crops that may have faults.
LIDAR_FAULT_SHARE = 0.35
RADAR_FAULT_SHARE = 0.2
SUDDEN_FAULT_SHARE = 0.1  # of a lidar's faults, which are so new that nominal scans are still in the history

SHORT_DRIVE_FRAMES = 60  # the frames of a shorter drive are drawn no more often than those of one this long
BOX_OVERHANG_M = 3  # a box with its centre this far outside a crop may still reach into it
BOX_MARGIN_M = 0.2
ROAD_M = 0.12  # a return this near to the road says nothing of the box above it
IMAGES_PER_CROP = 0.7  # masked images fill a batch up to this many
MAX_OWN_CUTOUTS = 2500  # a drive shows the same few objects again and again
LARGE_INPUTS = (LIDAR.feature_input, RADAR.feature_input, HISTORY)


@dataclass(frozen=True)
class Crop:
    maps: dict[str, NDArray]  # the network's inputs and targets, by their names in a batch
    centres: NDArray  # (H, W, 2) of the head's cells, in the example's own frame
    camera: CameraSample | None
    points: NDArray  # (N, 3) the whole scan that was rasterised, in the example's own frame
    ground: Ground
    source: str
    fault: Corruption | None  # of its lidar


@dataclass(frozen=True)
class CropWindow:
    """A random transform of an example into an augmented frame, and the square of that frame which the crop shows."""

    matrix: NDArray  # (3, 3)
    inverse: NDArray
    shift_m: NDArray  # (3,)
    corner_m: NDArray  # (2,) the square's lowest x and y
    side_m: float

    def cut_out(self, points: NDArray) -> NDArray:
        """Return those of the example's (N, 3) points that lie in the square, in the augmented frame."""
        points = move_points(points, np.c_[self.matrix, self.shift_m])
        x = points[:, 0] - np.float32(self.corner_m[0])
        y = points[:, 1] - np.float32(self.corner_m[1])
        return points.compress((x > 0) & (x < self.side_m) & (y > 0) & (y < self.side_m), 0)

    def centre_in_example(self) -> NDArray:
        return self.inverse[:2, :2] @ (self.corner_m + self.side_m / 2)

    def may_overlap(self, boxes: NDArray) -> NDArray:
        from_centre_m = np.abs(boxes[:, :2] - self.corner_m - self.side_m / 2).max(1)
        return from_centre_m < self.side_m / 2 + BOX_OVERHANG_M


class Crops:
    """Draws batches of `count` crops from the examples, each with `cells` raster cells to a side."""

    def __init__(
        self,
        examples: Sequence[Example],
        layout: Layout,
        count: int = 12,
        cells: int = 80,
        objects: Sequence[SphereModel] = (),
        masked_images: Sequence[MaskedImage] = (),
    ) -> None:
        """The `objects` are pasted besides the examples' own, and the `masked_images` teach the camera alone."""
        self.examples = examples
        self.layout = layout
        self._count = count
        self._cells = cells
        own_objects = cut_out_objects([example for example in examples if not example.is_simulated], layout.classes)
        own_objects = own_objects[:: len(own_objects) // MAX_OWN_CUTOUTS + 1] if objects else own_objects
        self._synthetic_objects = SyntheticObjects(layout, [*own_objects, *objects])
        self._masked_images = masked_images
        self._sprites = cut_out_people(masked_images, layout)
        self._probabilities = _sampling_probabilities(examples)

    def batch(self, rng: Generator, gated: bool = False) -> dict[str, Tensor]:
        """Return a batch for `workers.on_device`. A `gated` one has faults, and the inputs that the gates need."""
        crops = self.draw(rng, gated, faulty=gated)
        extra_images = []
        if self._masked_images and not gated:
            count = round(IMAGES_PER_CROP * len(crops)) - sum(crop.camera is not None for crop in crops)
            chosen = rng.integers(len(self._masked_images), size=max(count, 0))
            extra_images = [sample_masked(self._masked_images[index], self.layout, rng) for index in chosen]
        batch = collate(crops, self.layout, extra_images)
        return {name: tensor.half() if name in LARGE_INPUTS else tensor for name, tensor in batch.items()}

    def draw(self, rng: Generator, gated: bool, faulty: bool) -> list[Crop]:
        """Return the crops of one batch.

        If `gated`, each also has the range images of its sensors' whole clouds. If `faulty`, some of those sensors
        have faults.
        """
        chosen = rng.choice(len(self.examples), self._count, p=self._probabilities)
        return [self._crop(self.examples[index], rng, gated, faulty) for index in chosen]

    def _crop(self, example: Example, rng: Generator, gated: bool, allow_faults: bool) -> Crop:
        window, focus = self._choose_window(example, rng)
        image = facing_camera(example, focus, rng) if rng.random() < CAMERA_SHARE else None
        radar = _sample_radar(example, allow_faults, rng)
        has_returns = _boxes_with_points(example.box_of_point, len(example.boxes))
        synthetic: list[PlacedObject] = []
        if rng.random() < SYNTHETIC_OBJECT_SHARE:
            is_lidar_alone = image is None and not len(radar.targets)
            example, synthetic = self._synthetic_objects.add_to(
                example, window.centre_in_example(), 0.44 * window.side_m, rng, with_vehicles=is_lidar_alone
            )
        camera = None
        if image:
            camera = sample_camera(
                image, example, has_returns, synthetic, self._sprites, self.layout, allow_faults, rng
            )

        points = augment.vary_lidar(example.points, rng)
        history = augment.vary_history(example.history, len(points) / len(example.points), rng)
        has_history = rng.random() < HISTORY_SHARE
        fault = None
        if gated and allow_faults and rng.random() < LIDAR_FAULT_SHARE:
            fault = training_fault(FAULTS_BY_SENSOR["lidar"], rng)
        cells = cell_centres(window.corner_m, self._cells // HEAD_STRIDE, self.layout.head_cell_m)
        centres = cells @ window.inverse[:2, :2].T
        maps = {}
        if gated:
            points, maps[LIDAR.fault_input] = _lidar_range_image(points, example, fault)
            maps[RADAR.fault_input], _ = radar_range_image(radar.targets, radar.origin)
            maps["sectors"] = sector_of(centres[..., 0], centres[..., 1], SECTORS)
            has_history &= fault is None or rng.random() < SUDDEN_FAULT_SHARE
        if rng.random() < ROOF_SHARE:
            points = augment.add_roof(points, focus[:2], rng)
        if camera and rng.random() < NO_LIDAR_SHARE:
            example = example.without_lidar()
            points = example.points
        elif camera and rng.random() < MISALIGNED_SHARE:
            camera = replace(camera, view=augment.misalign(camera.view, rng))

        clouds = {
            LIDAR.feature_input: window.cut_out(points),
            RADAR.feature_input: window.cut_out(radar.targets),
            HISTORY: window.cut_out(history) if has_history and len(points) else NO_POINTS,
        }
        # Earlier scans are no evidence: a box must never rest on them alone.
        returns = np.concatenate([clouds[LIDAR.feature_input], clouds[RADAR.feature_input]])
        maps |= self._targets(example, window, returns, camera, cells)
        maps |= {name: self._raster(cloud, window, name != LIDAR.feature_input) for name, cloud in clouds.items()}
        return Crop(maps, centres, camera, points, example.ground, example.source, fault)

    def _choose_window(self, example: Example, rng: Generator) -> tuple[CropWindow, NDArray]:
        """Return a random window, and the (3,) point of the example that it was placed around."""
        matrix, shift_m = augment.random_transform(rng)
        focus = self._choose_focus(example, rng)
        side_m = self._cells * self.layout.cell_m
        corner_m = (matrix @ focus)[:2] - side_m * rng.uniform(0.2, 0.8, 2)
        inverse = np.linalg.inv(matrix)
        return CropWindow(matrix=matrix, inverse=inverse, shift_m=shift_m, corner_m=corner_m, side_m=side_m), focus

    def _choose_focus(self, example: Example, rng: Generator) -> NDArray:
        """Return mostly an object's centre, and otherwise a point near the lidar or the farthest of a few."""
        is_in_range = np.hypot(*example.boxes[:, :2].T) < self.layout.range_m
        centres = example.boxes[(example.classes != OTHER) & is_in_range, :3]
        if rng.random() < LIDAR_FOCUS_SHARE:
            return example.points[rng.integers(len(example.points))]  # most points lie close by
        if len(centres) and rng.random() < OBJECT_FOCUS_SHARE:
            return centres[rng.integers(len(centres))]
        candidates = example.points[rng.integers(len(example.points), size=6)]
        return candidates[np.argmax(np.hypot(candidates[:, 0], candidates[:, 1]))]

    def _targets(
        self, example: Example, window: CropWindow, returns: NDArray, camera: CameraSample | None, cells: NDArray
    ) -> dict[str, NDArray]:
        """Return the head's targets. A box is learned only if it holds a return, or if the camera shows it."""
        boxes = augment.transform_boxes(example.boxes, window.matrix, window.shift_m)
        is_near = window.may_overlap(boxes)
        boxes = boxes[is_near]
        off_road = returns.compress(np.abs(returns[:, 2] - window.shift_m[2]) > ROAD_M, 0)
        is_detectable = _boxes_with_points(containing_box(off_road, boxes, BOX_MARGIN_M), len(boxes))
        if camera:
            is_detectable |= camera.shows_box[is_near]
        classes = target_classes(example.classes[is_near], is_detectable, self.layout)
        return box_targets(cells, boxes, classes, self.layout.head_cell_m)

    def _raster(self, points: NDArray, window: CropWindow, is_coarse: bool) -> NDArray:
        stride = HEAD_STRIDE if is_coarse else 1
        x_m, y_m = window.corner_m
        return rasterise(points, x_m, y_m, self._cells // stride, self.layout.cell_m * stride)


def _sampling_probabilities(examples: Sequence[Example]) -> NDArray:
    """Return how often to draw each example. A long drive repeats itself, and a busy frame has more to teach."""
    drive_lengths = Counter(example.source for example in examples)
    weights = np.sqrt(
        [(1 + len(example.boxes)) / max(drive_lengths[example.source], SHORT_DRIVE_FRAMES) for example in examples]
    )
    is_simulated = np.array([example.is_simulated for example in examples])
    if is_simulated.any() and not is_simulated.all():
        odds = SIMULATED_SHARE / (1 - SIMULATED_SHARE)
        weights[is_simulated] *= odds * weights[~is_simulated].sum() / weights[is_simulated].sum()
    return weights / weights.sum()


def _sample_radar(example: Example, allow_faults: bool, rng: Generator) -> RadarCloud:
    """Return the crop's radar. It has no targets if the crop goes without one."""
    if not example.radar or rng.random() >= RADAR_SHARE:
        return RadarCloud(NO_POINTS, example.origin)
    targets = augment.vary_radar(example.radar, rng)
    if allow_faults and rng.random() < RADAR_FAULT_SHARE:
        targets = training_fault(FAULTS_BY_SENSOR["radar"], rng).of_points(targets, example.radar.origin)
    return example.radar._replace(targets=targets)


def _lidar_range_image(points: NDArray, example: Example, fault: Corruption | None) -> tuple[NDArray, NDArray]:
    """Return the flattened points, with the fault if there is one, and the range image of what was measured."""
    measured = example.ground.raised(points).astype(np.float32)
    range_image, nominal_returns = make_range_image(measured, example.origin)
    if fault:
        measured = fault.of_points(measured, example.origin)
        range_image, _ = make_range_image(measured, example.origin, nominal_returns)
        points = example.ground.lowered(measured)
    return points, range_image


def _boxes_with_points(box_of_point: NDArray, box_count: int) -> NDArray:
    """Tell which boxes hold a point, given each point's box or -1."""
    return np.bincount(box_of_point[box_of_point >= 0], minlength=box_count) > 0


def collate(
    crops: Sequence[Crop], layout: Layout, extra_images: Sequence[tuple[NDArray, NDArray]] = ()
) -> dict[str, Tensor]:
    """Stack the crops into a batch. Their cameras form a batch of their own, into which the lift tables point.

    The `extra_images`, each with its targets, follow those cameras, and no table points at them.
    """
    images: list[tuple[NDArray, NDArray]] = []
    tables = []
    for crop in crops:
        views = []
        if crop.camera:
            earlier_slots = [None] * len(images)  # the other crops' cameras do not see this one
            views = [*earlier_slots, crop.camera.view]
            images.append((crop.camera.pixels, crop.camera.targets))
        lift = plan_lift(crop.centres, views, layout)
        tables.append(lift.table(crop.ground.height_at(lift.centres)))
    images += extra_images
    if not images:  # the network needs at least one
        images.append((blank_cylindrical_image(layout), np.full((CAMERA_TARGETS, *layout.feature_size), IGNORED)))

    arrays = {name: [crop.maps[name] for crop in crops] for name in crops[0].maps}
    arrays["table"] = tables
    arrays[CAMERA.feature_input] = [pixels for pixels, _ in images]
    arrays["camera_targets"] = [targets for _, targets in images]
    return {name: torch.from_numpy(np.stack(parts)) for name, parts in arrays.items()}
