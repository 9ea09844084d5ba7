"""Labelled frames, held in the compact form that training reads."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.class_names import OTHER, class_of
from hyperdum_ros.data.bags.bag import Bag
from hyperdum_ros.data.drives import open_bag
from hyperdum_ros.data.labels.folders import label_folder
from hyperdum_ros.data.labels.source import by_stamp, read_labels
from hyperdum_ros.data.recording import Recording
from hyperdum_ros.data.simulation import simulate
from hyperdum_ros.errors import InputError
from hyperdum_ros.frame import NO_POINTS, Frame, Labels
from hyperdum_ros.learning.training import process_group
from hyperdum_ros.outputs.topics import NODE_NAME
from hyperdum_ros.scene.ground import LEVEL, Ground, estimate_ground
from hyperdum_ros.sensors.needs import SensorNeeds
from hyperdum_ros.settings import Settings
from hyperdum_ros.tasks.detection.boxes import containing_box
from hyperdum_ros.tasks.detection.cylindrical_images import CylindricalView, make_cylindrical_image, view_at_stamp
from hyperdum_ros.tasks.detection.history import ScanHistory
from hyperdum_ros.tasks.detection.layout import Layout

SIMULATED = "simulated"  # the source and the context of simulated frames
FRAMES_PER_STREET = 10
SIMULATED_PERIOD_S = 2.5
SIMULATED_BEAMS = (16, 32, 48, 64, 96)
HELD_OUT_SHARE = 0.12
KEPT_RANGE_FACTOR = 1.3  # points are kept this far beyond the map, since a crop may reach over its edge
BOX_MARGIN_M = 0.1
MAX_UNLABELLED_FRAMES = 200  # of one drive
NO_LABELS = Labels((), np.zeros((0, 7)))

log = logging.getLogger(__name__)


class CameraImage(NamedTuple):
    """A camera's cylindrical image, and where it looks."""

    pixels: NDArray  # (height, width, 3) uint8, BGR
    view: CylindricalView


class RadarCloud(NamedTuple):
    targets: NDArray  # (N, 3) of all radars
    origin: NDArray  # (3,) of the first radar


@dataclass(frozen=True)
class Example:
    """One frame with its labels, flattened as the network sees it. Its sensors are where they really are."""

    source: str  # its bag's path, or SIMULATED
    points: NDArray  # (N, 3) of all lidars
    cameras: list[CameraImage]
    boxes: NDArray  # (M, 7)
    classes: NDArray  # (M,) indices, or OTHER
    box_of_point: NDArray  # (N,) the index of the box that holds each point, or -1
    origin: NDArray  # (3,) of the first lidar
    ground: Ground  # the road's surface, which was taken out of the clouds and the boxes
    history: NDArray  # (K, 3) of the earlier scans
    radar: RadarCloud | None = None
    stamp_ns: int = 0
    pose: NDArray | None = None  # 4 x 4, of the level frame in the odometry frame

    @property
    def radar_targets(self) -> NDArray:
        return self.radar.targets if self.radar else NO_POINTS

    @property
    def measured_points(self) -> NDArray:
        """The points as the lidars measured them, which is how a gate sees them."""
        return self.ground.raised(self.points).astype(np.float32)

    def without_lidar(self) -> Self:
        """Return the frame as if its lidars had given nothing, so that the road is taken to be level."""
        return replace(self, points=NO_POINTS, history=NO_POINTS, ground=replace(self.ground, surface_m=LEVEL))

    @property
    def is_simulated(self) -> bool:
        return self.source == SIMULATED


def make_example(
    source: str, frame: Frame, labels: Labels, layout: Layout, history: ScanHistory | None = None
) -> Example:
    """Return a frame and its labels as an example. Boxes that are not finite or have no volume are left out.

    The `history` gives the earlier scans, and remembers this one.
    """
    ground = estimate_ground(frame)
    frame = ground.flatten(frame)
    earlier_points = NO_POINTS
    if history:
        earlier_points = history.advance(frame)
        history.remember(nominal=frame.scans)
    if frame.ground_from_frame is not None:
        labels = labels.moved(frame.ground_from_frame)
    is_valid = np.isfinite(labels.boxes).all(1) & (labels.boxes[:, 3:6] > 0).all(1)
    boxes = labels.boxes[is_valid].astype(float)
    boxes[:, 2] -= ground.height_at(boxes)
    classes = np.array([class_of(name, layout.classes) for name in labels.names], int)[is_valid]

    points = frame.points
    points = points[np.abs(points[:, :2]).max(1) < layout.range_m * KEPT_RANGE_FACTOR]
    images = [image for image in frame.images.values() if image]
    first_lidar = next(iter(frame.scans), "")
    radars = [topic for topic, targets in frame.radars.items() if targets is not None]
    return Example(
        source=source,
        points=points,
        cameras=[CameraImage(make_cylindrical_image(image, layout), view_at_stamp(image)) for image in images],
        boxes=boxes,
        classes=classes,
        box_of_point=containing_box(points, boxes, BOX_MARGIN_M).astype(np.int16),
        origin=frame.origin(first_lidar),
        ground=replace(ground, flat_scans={}),
        history=earlier_points,
        radar=RadarCloud(frame.merged("radar"), frame.origin(radars[0])) if radars else None,
        stamp_ns=frame.stamp_ns,
        pose=frame.ground_pose,
    )


def bag_examples(path: Path, layout: Layout, settings: Settings, labels: str | None = None) -> Iterator[Example]:
    """Yield the bag's frames that have both labels and lidar points. `labels` names their topic or their folder."""
    with open_bag(path) as bag:
        drive_labels = read_labels(bag, label_folder(labels, bag.path) or _label_topic(bag, labels), settings)
        for note in drive_labels.notes:
            log.warning("%s: %s", path.name, note)
        labels_by_stamp = by_stamp(bag, drive_labels, settings)
        _check_label_names(path, labels_by_stamp.values(), layout.classes)
        recording = Recording(bag, settings, SensorNeeds(layout.strip_width))
        history = ScanHistory(layout.history_s)
        found_any = False
        for synced in recording:
            if synced.stamp_ns not in labels_by_stamp:
                continue
            frame = recording.frame_builder.decode(synced)
            if len(frame.points):
                found_any = True
                yield make_example(str(path), frame, labels_by_stamp[synced.stamp_ns], layout, history)
        if not found_any:
            likely_causes = recording.problems()[:2]
            raise InputError(" ".join([f"No label in {path} has the stamp of a usable lidar scan.", *likely_causes]))
        for problem in recording.problems():
            log.warning("%s: %s", path.name, problem)


def unlabelled_examples(path: Path, layout: Layout, settings: Settings) -> list[Example]:
    """Return evenly spaced frames of a drive of nominal sensors, for the gates. They may lack lidars or cameras."""
    examples: list[Example] = []
    stride = 1
    with open_bag(path) as bag:
        recording = Recording(bag, settings, SensorNeeds(layout.strip_width))
        for number, synced in enumerate(recording):
            if number % stride:
                continue
            frame = recording.frame_builder.decode(synced)
            if frame.usable:
                examples.append(make_example(str(path), frame, NO_LABELS, layout))
            if len(examples) > MAX_UNLABELLED_FRAMES:
                examples = examples[::2]
                stride *= 2
    if not examples:
        raise InputError(" ".join([f"{path} has no usable frame.", *recording.problems()[:2]]))
    return examples


def _label_topic(bag: Bag, named: str | None) -> str:
    """Return the topic of the labels. Our own node's output counts only if it is named, and then with a warning."""
    topic = bag.box_topic(named, "labels")
    if f"/{NODE_NAME}/" in topic:
        if not named:
            raise InputError(
                f"{topic} in {bag.path} is this package's output. To learn from it, give --labels {topic}."
            )
        log.warning("%s is this package's output. The licence of the model that made it may bind the new one.", topic)
    return topic


def _check_label_names(path: Path, labels: Iterable[Labels], classes: Sequence[str]) -> None:
    """Warn of labels that belong to none of the classes, and refuse a bag that has only such labels."""
    counts = Counter(name for frame_labels in labels for name in frame_labels.names)
    unknown = [name for name in counts if class_of(name, classes) == OTHER]
    if not unknown:
        return
    listing = ", ".join(f"{name} ({counts[name]})" for name in unknown)
    if len(unknown) == len(counts):
        raise InputError(f"No label in {path} has a known class: {listing}. Use {', '.join(classes)}, or --class.")
    log.warning("%s: these labels are of no known class, and are learned as unknown: %s", path.name, listing)


def simulated_examples(frames: int, layout: Layout) -> Iterator[Example]:
    """Yield a few frames from each of many streets, seen by lidars with different numbers of beams."""
    # The seeds start at 1, since seed 0 is the demo's street.
    for seed, frames_done in enumerate(range(0, frames, FRAMES_PER_STREET), start=1):
        count = min(FRAMES_PER_STREET, frames - frames_done)
        beams = SIMULATED_BEAMS[seed % len(SIMULATED_BEAMS)]
        for frame, labels in simulate(seed, count, SIMULATED_PERIOD_S, beams):
            yield make_example(SIMULATED, frame, labels, layout)


def by_source(examples: Iterable[Example]) -> dict[str, list[Example]]:
    """Group the examples by drive."""
    drives: dict[str, list[Example]] = {}
    for example in examples:
        drives.setdefault(example.source, []).append(example)
    return drives


def evenly_spaced(examples: Sequence[Example], max_count: int) -> Sequence[Example]:
    """Return every n-th example, so that there are at most `max_count`."""
    return examples[:: len(examples) // max_count + 1]


def sampled_by_drive(examples: Sequence[Example], max_count: int) -> list[Example]:
    """Return about `max_count` evenly spaced examples at most, with an equal allowance for every drive."""
    drives = by_source(examples).values()
    return [example for drive in drives for example in evenly_spaced(drive, max(max_count // len(drives), 1))]


def split(examples: Iterable[Example]) -> tuple[list[Example], list[Example]]:
    """Return the frames to train on and the held-out frames to calibrate on.

    The end of each drive is held out, and not a random sample, since neighbouring frames are near copies.
    """
    training = []
    held_out = []
    for drive in by_source(examples).values():
        training_count = len(drive) - int(len(drive) * HELD_OUT_SHARE)
        training += drive[:training_count]
        held_out += drive[training_count:]
    return training, held_out


def read_examples(
    bags: Sequence[Path], simulated_frames: int, layout: Layout, settings: Settings, labels: str | None = None
) -> tuple[list[Example], list[Example]]:
    """Read the bags, add simulated frames, and return the frames to train on and the held-out frames."""
    drives = [bag_examples(bag, layout, settings, labels) for bag in bags]
    examples = chain(*drives, simulated_examples(simulated_frames, layout))
    training, held_out = split(process_group.frame_progress(examples, "reading"))
    held_out = [example for example in held_out if not example.is_simulated]  # those are too easy to calibrate on
    if not held_out:
        raise InputError(
            "There are too few labelled frames to hold some out for calibration: one drive needs at least 9."
        )
    if not any(example.cameras for example in training):
        raise InputError("No labelled frame has a camera image. Add a bag that has a camera.")
    return training, held_out
