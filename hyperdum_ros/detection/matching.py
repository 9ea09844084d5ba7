"""Which label a box has found."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.detection.boxes import footprint_iou
from hyperdum_ros.detection.scoring import PEOPLE

HIT_IOU, HIT_DISTANCE_M = 0.5, 1.0
NEAR_M = 2.0  # a vehicle's box within this of a label is that vehicle's, hit or not
JUDGED_WITHIN_M = 50.0
OTHER = -1  # labelled, but none of the classes
SYNONYMS = {
    "van": "car",
    "bus": "truck",
    "tram": "truck",
    "trailer": "truck",
    "person": "pedestrian",
    "person_sitting": "pedestrian",
    "motorcyclist": "cyclist",
}


def class_of(name: str, classes: Sequence[str]) -> int:
    known = name.lower() if name.lower() in classes else SYNONYMS.get(name.lower())
    return classes.index(known) if known in classes else OTHER


def groups_of(kinds: NDArray, classes: Sequence[str]) -> NDArray:
    """For class indices: 0 for a vehicle, 1 for a person, or OTHER."""
    return np.r_[np.isin(classes, PEOPLE), OTHER][kinds]


def match(boxes: NDArray, labels: NDArray, groups: NDArray, loosely: bool = False) -> NDArray:
    """For (N, 7) boxes in order of confidence, the index of the label that each hits, or -1. A label is hit once.

    A vehicle is hit by overlap or, `loosely`, within NEAR_M. Anything else is hit by distance.
    """
    found, free = np.full(len(boxes), -1), np.ones(len(labels), bool)
    reach_m = np.where(groups == 0, NEAR_M if loosely else labels[:, 3], HIT_DISTANCE_M)
    for index, distances_m in enumerate(np.linalg.norm(boxes[:, None, :2] - labels[:, :2], axis=2)):
        for label in sorted(np.flatnonzero(free & (distances_m <= reach_m)), key=distances_m.__getitem__):
            if loosely or groups[label] != 0 or footprint_iou(boxes[index], labels[label]) >= HIT_IOU:
                found[index], free[label] = label, False
                break
    return found


def squared_errors(boxes: NDArray, covariances: NDArray, labels: NDArray, groups: NDArray) -> NDArray:
    """Each centre's squared Mahalanobis distance, by its (xx, xy, yy), from the label near it; NaN if none is."""
    found, (xx, xy, yy) = match(boxes, labels, groups, loosely=True), covariances.T
    dx, dy = (np.r_[labels[:, :2], [[np.nan, np.nan]]][found] - boxes[:, :2]).T
    return (yy * dx * dx - 2 * xy * dx * dy + xx * dy * dy) / (xx * yy - xy * xy)
