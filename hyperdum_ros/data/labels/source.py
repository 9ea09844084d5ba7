"""A drive's labels, wherever they are kept. `train`, `fit` and `evaluate` all read them here."""

from dataclasses import dataclass
from itertools import compress

import numpy as np

from hyperdum_ros.data.bags.bag import WHOLE, Bag, Span
from hyperdum_ros.data.datasets.reading import finite_array
from hyperdum_ros.data.labels.folders import LabelFolder
from hyperdum_ros.data.labels.from_files import labels_in_files
from hyperdum_ros.data.labels.from_objects import at_scan_stamps
from hyperdum_ros.data.labels.scans import Scans
from hyperdum_ros.errors import InputError
from hyperdum_ros.frame import Labels
from hyperdum_ros.messages.autoware_boxes import AUTOWARE_TYPES
from hyperdum_ros.messages.boxes import Stamped
from hyperdum_ros.sensors.kinds import LIDAR
from hyperdum_ros.sensors.rig_file import read_rig_file
from hyperdum_ros.sensors.transforms import TransformTree
from hyperdum_ros.settings import Settings

MIN_LABEL_SCORE = 0.3  # a detector's box that scores less is no label


@dataclass(frozen=True)
class DriveLabels:
    source: str  # the topic or the folder
    messages: list[Stamped]  # one for each labelled stamp, each in its own coordinate frame
    notes: list[str]  # warnings for the user


def read_labels(bag: Bag, source: LabelFolder | str, settings: Settings, span: Span = WHOLE) -> DriveLabels:
    """Read the labels in a folder or on a topic."""
    notes: list[str] = []
    if isinstance(source, LabelFolder):
        messages = labels_in_files(source, Scans(bag, settings), notes)
        return DriveLabels(str(source.path), messages, notes)

    recorded = bag.one_to_a_stamp(source, span)
    messages = [_probable(message) for message in recorded]
    _check_numbers(messages, source, bag)
    if left_out := _count_boxes(recorded) - _count_boxes(messages):
        notes.append(f"{left_out} boxes on {source} score under {MIN_LABEL_SCORE:g}, and are not taken as labels.")
    has_scans = any(message_type in LIDAR.message_types for message_type in bag.types.values())
    if bag.types[source] in AUTOWARE_TYPES and has_scans:
        messages = at_scan_stamps(messages, Scans(bag, settings), source, notes)
        messages = _where_placeable(bag, source, messages, settings, notes)
    return DriveLabels(source, messages, notes)


def by_stamp(bag: Bag, labels: DriveLabels, settings: Settings) -> dict[int, Labels]:
    """Return each labelled stamp's boxes in the base frame."""
    placed = bag.placed(labels.messages, settings.base_frame, labels.source, rig_transforms(settings))
    return {message.stamp_ns: message.labels() for message in placed}


def _probable(message: Stamped) -> Stamped:
    """Return a message without its improbable boxes. A score of 0 is one that was never set."""
    totals = np.where(np.isfinite(message.scores), message.scores, 0).sum(1)
    is_kept = (totals <= 0) | (totals >= MIN_LABEL_SCORE)
    ids = message.ids and tuple(compress(message.ids, is_kept))
    return message._replace(scores=message.scores[is_kept], boxes=message.boxes[is_kept], ids=ids)


def _check_numbers(messages: list[Stamped], topic: str, bag: Bag) -> None:
    for message in messages:
        try:
            finite_array(message.boxes)
        except ValueError as error:
            time_s = (message.time_ns - bag.start_ns) / 1e9
            raise InputError(f"{topic} has a damaged box at {time_s:.2f} s into {bag.path}: {error}.") from error


def _where_placeable(
    bag: Bag, topic: str, messages: list[Stamped], settings: Settings, notes: list[str]
) -> list[Stamped]:
    """Return the messages in the base frame, without those at whose stamps the vehicle's pose on the map is unknown."""
    errors: list[InputError] = []
    placed = list(bag.placed(messages, settings.base_frame, topic, rig_transforms(settings), errors.append))
    if errors and not _count_boxes(placed):
        raise errors[0]
    if errors:
        notes.append(f"{len(errors)} labelled frames are left out. {errors[0]}")
    return placed


def rig_transforms(settings: Settings) -> TransformTree:
    """Return a tree that holds the rig file's transforms, if there is one."""
    return TransformTree(read_rig_file(settings.rig).edges())


def _count_boxes(messages: list[Stamped]) -> int:
    return sum(len(message.boxes) for message in messages)
