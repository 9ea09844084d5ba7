"""The labels that a fit may trust. Wrong ones would teach it that good boxes are false."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hyperdum_ros.data.bag import LABELS, Bag
from hyperdum_ros.detection.matching import OTHER, class_of
from hyperdum_ros.errors import InputError
from hyperdum_ros.evaluation.verdicts import Verdicts, verdicts_of
from hyperdum_ros.frame import Detection, Labels
from hyperdum_ros.messages.typestore import DETECTIONS

VIEW_MARGIN = np.radians(5)


@dataclass(frozen=True)
class Truth:
    labels: dict[int, Labels]  # by stamp
    classes: Sequence[str]
    half_view: float  # to each side of straight ahead, as far as anything was ever labelled

    def verdicts(self, detections: Sequence[Detection], stamp_ns: int) -> Verdicts:
        inside = [box for box in detections if abs(np.arctan2(box.center[1], box.center[0])) <= self.half_view]
        return verdicts_of(inside, self.labels[stamp_ns], self.classes)


def read_truth(bag: Bag, topic: str | None, frame_id: str, classes: Sequence[str], notes: list[str]) -> Truth:
    """With no `topic`, only /labels is read, since any other may be a detector's; and if it is unfit, that is noted."""
    try:
        labels = (
            {}
            if topic == "none" or not (topic or LABELS in bag.types)
            else _read(bag, topic or LABELS, frame_id, classes)
        )
    except InputError as error:
        if topic:
            raise
        labels = {}
        notes.append(f"{error} The scores are not recalibrated on it.")
    x, y, *_ = np.concatenate([np.zeros((0, 7)), *(frame.boxes for frame in labels.values())]).T
    return Truth(labels, classes, np.abs(np.arctan2(y, x)).max(initial=0) + VIEW_MARGIN)


def _read(bag: Bag, topic: str, frame_id: str, classes: Sequence[str]) -> dict[int, Labels]:
    """A message with no label may as well be from a stretch that nobody looked at."""
    if bag.types.get(topic) != DETECTIONS:
        raise InputError(f"{bag.path} has no Detection3DArray topic {topic}.")
    labels = {stamp_ns: frame for stamp_ns, frame in bag.labels(topic, frame_id).items() if frame.names}
    names = {name for frame in labels.values() for name in frame.names}
    if all(class_of(name, classes) == OTHER for name in names):
        raise InputError(
            f"No label of {topic} in {bag.path} has a known class. Found: {', '.join(sorted(names)) or 'none'}."
        )
    return labels
