"""Boxes as vision_msgs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hyperdum_ros.frame import Detection
from hyperdum_ros.messages.basics import pose, xyz
from hyperdum_ros.messages.typestore import make


def pose_with_covariance(detection: Detection) -> Any:
    covariance = np.zeros(36)
    covariance[[0, 1, 7]] = detection.covariance
    covariance[6] = covariance[1]
    return make(
        "geometry_msgs/PoseWithCovariance",
        pose=pose(detection.center, detection.yaw, detection.orientation),
        covariance=covariance,
    )


def detection_array(head: Any, detections: Sequence[Detection]) -> Any:
    """A detection's id is its index in this message; it is no track."""
    items = []
    for index, detection in enumerate(detections):
        place = pose_with_covariance(detection)
        results = [
            make(
                "vision_msgs/ObjectHypothesisWithPose",
                hypothesis=make("vision_msgs/ObjectHypothesis", class_id=name, score=score),
                pose=place,
            )
            for name, score in detection.scores.items()
        ]
        bbox = make("vision_msgs/BoundingBox3D", center=place.pose, size=xyz("Vector3", detection.size))
        items.append(make("vision_msgs/Detection3D", header=head, results=results, bbox=bbox, id=str(index)))
    return make("vision_msgs/Detection3DArray", header=head, detections=items)
