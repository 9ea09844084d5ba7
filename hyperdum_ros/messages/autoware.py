"""Boxes as autoware_perception_msgs, for Autoware's tracker."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from hyperdum_ros.frame import Detection
from hyperdum_ros.messages.basics import Make, xyz
from hyperdum_ros.messages.detections import pose_with_covariance

PACKAGE = "autoware_perception_msgs"
LABELS = {"car": 1, "truck": 2, "bus": 3, "trailer": 4, "motorcyclist": 5, "cyclist": 6, "pedestrian": 7}
UNKNOWN, BOUNDING_BOX = 0, 0
SIGN_UNKNOWN = 1  # a box's axis is sure, but one scan often cannot tell its front from its back


def detected_objects(make: Make, head: Any, detections: Sequence[Detection]) -> Any:
    """Autoware wants the chance that the object exists, and class probabilities given that it does."""
    objects = []
    for detection in detections:
        exists, by_label = sum(detection.scores.values()), Counter[int]()
        for name, score in detection.scores.items():
            by_label[LABELS.get(name, UNKNOWN)] += score  # type: ignore[assignment]
        classes = [
            make(f"{PACKAGE}/ObjectClassification", label=label, probability=score / max(exists, 1e-9))
            for label, score in by_label.most_common()
        ]
        # Its trackers take the whole matrix or none, and ours has no variance of the yaw, so they keep their own.
        place = {"pose_with_covariance": pose_with_covariance(make, detection), "has_position_covariance": False}
        kinematics = make(f"{PACKAGE}/DetectedObjectKinematics", orientation_availability=SIGN_UNKNOWN, **place)
        shape = make(f"{PACKAGE}/Shape", type=BOUNDING_BOX, dimensions=xyz(make, "Vector3", detection.size))
        objects.append(
            make(
                f"{PACKAGE}/DetectedObject",
                existence_probability=min(exists, 1.0),
                classification=classes,
                kinematics=kinematics,
                shape=shape,
            )
        )
    return make(f"{PACKAGE}/DetectedObjects", header=head, objects=objects)
