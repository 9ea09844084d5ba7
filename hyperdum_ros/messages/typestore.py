"""Message types that need no ROS. The node sends them too, serialised: rclpy's own take over twice as long to make."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

DETECTIONS = "vision_msgs/msg/Detection3DArray"
VISION_FIELDS = {  # as in vision_msgs 4, from Humble on
    "BoundingBox3D": ("geometry_msgs/Pose center", "geometry_msgs/Vector3 size"),
    "ObjectHypothesis": ("string class_id", "float64 score"),
    "ObjectHypothesisWithPose": ("ObjectHypothesis hypothesis", "geometry_msgs/PoseWithCovariance pose"),
    "Detection3D": ("std_msgs/Header header", "ObjectHypothesisWithPose[] results", "BoundingBox3D bbox", "string id"),
    "Detection3DArray": ("std_msgs/Header header", "Detection3D[] detections"),
}
RADAR_FIELDS = {
    "RadarReturn": tuple(
        f"float32 {name}" for name in ("range", "azimuth", "elevation", "doppler_velocity", "amplitude")
    ),
    "RadarScan": ("std_msgs/Header header", "RadarReturn[] returns"),
}
LIVOX_PACKAGES = ("livox_ros_driver2", "livox_ros_driver", "livox_interfaces")
LIVOX_FIELDS = {
    "CustomPoint": (
        "uint32 offset_time",
        "float32 x",
        "float32 y",
        "float32 z",
        "uint8 reflectivity",
        "uint8 tag",
        "uint8 line",
    ),
    "CustomMsg": (
        "std_msgs/Header header",
        "uint64 timebase",
        "uint32 point_num",
        "uint8 lidar_id",
        "uint8[3] rsvd",
        "CustomPoint[] points",
    ),
}


@dataclass(frozen=True)
class Packed:
    """A message that is serialised already."""

    __msgtype__: str
    data: bytes


@cache
def typestore() -> Typestore:
    store = get_typestore(Stores.ROS2_JAZZY)
    packages: dict[str, Any] = {
        "vision_msgs": VISION_FIELDS,
        "radar_msgs": RADAR_FIELDS,
        **dict.fromkeys(LIVOX_PACKAGES, LIVOX_FIELDS),
    }
    for package, messages in packages.items():  # Humble's bags carry no definitions
        for name, lines in messages.items():
            store.register(get_types_from_msg("\n".join(lines), f"{package}/msg/{name}"))
    return store


def make(kind: str, /, **fields: Any) -> Any:
    """A message, from a name such as "std_msgs/Header". As in rclpy, a field left out is empty."""
    message_type, empty = _blueprint(kind)
    return message_type(**{**empty, **fields})


def serialised(message: Any) -> bytes:
    if isinstance(message, Packed):
        return message.data
    return bytes(typestore().serialize_cdr(message, message.__msgtype__))


@cache
def _blueprint(kind: str) -> tuple[Any, dict[str, Any]]:
    name, store = kind.replace("/", "/msg/"), typestore()
    return store.types[name], {field: _empty(*description) for field, description in store.fielddefs[name][1]}


def _empty(node: Nodetype, detail: Any) -> Any:
    if node == Nodetype.NAME:
        return make(detail.replace("/msg/", "/"))
    if node == Nodetype.BASE:
        return "" if detail[0] == "string" else 0
    (element_node, element), length = detail
    if element_node == Nodetype.NAME or element[0] == "string":
        return []
    return np.zeros(length if node == Nodetype.ARRAY else 0, element[0])
