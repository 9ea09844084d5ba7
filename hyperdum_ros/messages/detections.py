"""Boxes as vision_msgs."""

import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from hyperdum_ros.frame import Detection
from hyperdum_ros.messages.basics import heading, pose
from hyperdum_ros.messages.typestore import DETECTIONS, Packed, make, serialised

COUNT, SCORE, POSE, SIZE = map(struct.Struct, ("<I", "<d", "<7d", "<3d"))
COVARIANCE = struct.Struct("<2d32x2d224x")  # 6 x 6, of which x and y are known


def pose_with_covariance(detection: Detection) -> Any:
    covariance = np.frombuffer(_covariance(detection), "<f8")
    return make(
        "geometry_msgs/PoseWithCovariance",
        pose=pose(detection.center, detection.yaw, detection.orientation),
        covariance=covariance,
    )


def detection_array(head: Any, detections: Sequence[Detection]) -> Packed:
    """A detection's id is its index in this message; it is no track.

    It is written straight as CDR: making some 3,000 objects for a frame's boxes would take five times as long.
    """
    data = bytearray(serialised(head))
    header = bytes(data[4:]) + bytes(-len(data) % 4)
    data[4:] = header + COUNT.pack(len(detections))
    for index, box in enumerate(detections):
        place = POSE.pack(*box.center, *(box.orientation or heading(box.yaw)))
        placed = place + _covariance(box)
        data += bytes(-len(data) % 4) + header + COUNT.pack(len(box.scores))
        for name, score in box.scores.items():
            data += _text(name, len(data) % 8) + SCORE.pack(score) + placed
        data += bytes((4 - len(data)) % 8) + place + SIZE.pack(*box.size) + _text(str(index), None)
    return Packed(DETECTIONS, bytes(data))


def _covariance(detection: Detection) -> bytes:
    xx, xy, yy = detection.covariance
    return COVARIANCE.pack(xx, xy, xy, yy)


@lru_cache(maxsize=4096)
def _text(text: str, at: int | None) -> bytes:
    """A string. Given where it begins, it is padded for a float64 to follow; CDR aligns from the fifth byte."""
    data = COUNT.pack(len(encoded := text.encode()) + 1) + encoded + b"\0"
    return data if at is None else data + bytes((4 - at - len(data)) % 8)
