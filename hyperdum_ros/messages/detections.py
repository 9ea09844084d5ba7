"""Write detections as vision_msgs/Detection3DArray."""

import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from hyperdum_ros.frame import Detection, Track
from hyperdum_ros.messages.basics import pose
from hyperdum_ros.messages.cdr import LENGTH, PREFIX_BYTES, pack_string, padding_before_float, padding_before_length
from hyperdum_ros.messages.typestore import DETECTIONS, Packed, make, serialised

SCORE = struct.Struct("<d")
POSE = struct.Struct("<7d")
SIZE = struct.Struct("<3d")
COVARIANCE = struct.Struct("<2d32x2d224x")  # 6 x 6 float64, all zero but for the block of x and y


def pose_with_covariance(detection: Detection) -> Any:
    return make(
        "geometry_msgs/PoseWithCovariance",
        pose=pose(detection.center, detection.yaw, detection.orientation),
        covariance=np.frombuffer(_pack_covariance(detection), "<f8"),
    )


def detection_array(head: Any, detections: Sequence[Detection]) -> Packed:
    """Return a serialised Detection3DArray. A track has its own id, and any other box has its index in the message.

    It is written straight as CDR: making some 3,000 objects for a frame's boxes would take five times as long.
    """
    data = bytearray(serialised(head))
    data += padding_before_length(len(data))
    header = bytes(data[PREFIX_BYTES:])  # with its padding, since each detection repeats both
    data += LENGTH.pack(len(detections))
    for index, detection in enumerate(detections):
        box_pose = POSE.pack(*detection.center, *detection.quaternion)
        pose_and_covariance = box_pose + _pack_covariance(detection)
        data += padding_before_length(len(data)) + header

        data += LENGTH.pack(len(detection.scores))
        for name, score in detection.scores.items():
            data += _pack_class_name(name, len(data) % 8) + SCORE.pack(score) + pose_and_covariance

        data += padding_before_float(len(data)) + box_pose + SIZE.pack(*detection.size)
        data += pack_string(str(detection.id if isinstance(detection, Track) else index))
    return Packed(DETECTIONS, bytes(data))


def _pack_covariance(detection: Detection) -> bytes:
    xx, xy, yy = detection.covariance
    return COVARIANCE.pack(xx, xy, xy, yy)


@lru_cache(maxsize=4096)
def _pack_class_name(name: str, offset: int) -> bytes:
    """Return a string that begins at that byte of the message, modulo 8, padded for the score that follows it."""
    packed = pack_string(name)
    return packed + padding_before_float(offset + len(packed))
