"""Which label a box has found."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.detection.boxes import footprint_iou
from hyperdum_ros.detection.layout import Layout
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
    """The class of that very name, or else the one that holds it."""
    wider = SYNONYMS.get(name.lower())
    names = (name.lower(), wider, *["person"] * ("pedestrian" in (name.lower(), wider)))
    return next((classes.index(known) for known in names if known in classes), OTHER)


def are_road_users(classes: Sequence[str]) -> bool:
    """If not, made-up objects might be taught as background where they are one of the user's classes."""
    return all(name in Layout.classes or name in SYNONYMS for name in classes)


def groups_of(kinds: NDArray, classes: Sequence[str]) -> NDArray:
    """For class indices: 0 for a vehicle, 1 for a person, or OTHER."""
    return np.r_[np.isin(classes, PEOPLE), OTHER][kinds]


def match(boxes: NDArray, labels: NDArray, groups: NDArray, loosely: bool = False) -> NDArray:
    """For (N, 7) boxes in order of confidence, the index of the label that each hits, or -1. A label is hit once.

    A vehicle is hit by overlap or, `loosely`, within NEAR_M. Anything else, or as small as a cone, is hit by distance.
    """
    found, free = np.full(len(boxes), -1), np.ones(len(labels), bool)
    large = (groups == 0) & (labels[:, 3:5].max(1) > HIT_DISTANCE_M)
    reach_m = np.where(large, NEAR_M if loosely else labels[:, 3], HIT_DISTANCE_M)
    for index, distances_m in enumerate(np.linalg.norm(boxes[:, None, :2] - labels[:, :2], axis=2)):
        for label in sorted(np.flatnonzero(free & (distances_m <= reach_m)), key=distances_m.__getitem__):
            if loosely or not large[label] or footprint_iou(boxes[index], labels[label]) >= HIT_IOU:
                found[index], free[label] = label, False
                break
    return found


def squared_errors(boxes: NDArray, covariances: NDArray, labels: NDArray, groups: NDArray) -> NDArray:
    """Each centre's squared Mahalanobis distance, by its (xx, xy, yy), from the label near it; NaN if none is."""
    found, (xx, xy, yy) = match(boxes, labels, groups, loosely=True), covariances.T
    dx, dy = (np.r_[labels[:, :2], [[np.nan, np.nan]]][found] - boxes[:, :2]).T
    return (yy * dx * dx - 2 * xy * dx * dy + xx * dy * dy) / (xx * yy - xy * xy)
