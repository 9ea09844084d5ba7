"""Which topics are the sensors."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hyperdum_ros.errors import InputError

CLOUD = "sensor_msgs/msg/PointCloud2"
IMAGES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
CAMERA_INFO = "sensor_msgs/msg/CameraInfo"
TF_STATIC = "/tf_static"
NO_LIDAR = re.compile(r"radar|depth|(^|[/_])map($|[/_])", re.IGNORECASE)
NO_CAMERA = re.compile(r"depth|disparity", re.IGNORECASE)
NONE = "none"


@dataclass(frozen=True)
class Rig:
    lidars: tuple[str, ...]
    cameras: dict[str, str]  # image topic: its CameraInfo topic
    notes: tuple[str, ...] = ()  # sensors that were passed over, and why

    @property
    def sensors(self) -> tuple[str, ...]:
        """In the order in which they may lead a frame."""
        return (*self.lidars, *self.cameras)

    @property
    def topics(self) -> set[str]:
        return {*self.sensors, *self.cameras.values()}


def info_topic(image_topic: str) -> str:
    """By image_transport's convention, CameraInfo sits beside the image's base topic."""
    return posixpath.join(posixpath.dirname(image_topic.removesuffix("/compressed")), "camera_info")


def is_rectified(image_topic: str) -> bool:
    return "rect" in re.split("[/_]", image_topic) or "rectified" in image_topic


def find_rig(types: Mapping[str, str], lidars: Sequence[str] = (), cameras: Sequence[str] = ()) -> Rig:
    """Choose sensors among topics, given their message types. Named topics win, and "none" names no topic."""
    clouds = sorted(topic for topic, kind in types.items() if kind == CLOUD)
    # One stream for each camera: rectified before raw, and uncompressed before compressed.
    images = sorted((t for t in types if types[t] in IMAGES), key=lambda t: (not is_rectified(t), "mono" in t, t))
    streams: dict[str, str] = {}
    notes = []
    for topic in () if cameras else images:
        if types.get(info_topic(topic)) != CAMERA_INFO:
            notes.append(f"{topic} is not used: it has no {info_topic(topic)}")
        elif not NO_CAMERA.search(topic):
            streams.setdefault(info_topic(topic), topic)
    rig = Rig(
        _named(lidars, clouds, "PointCloud2") if lidars else tuple(t for t in clouds if not NO_LIDAR.search(t)),
        {t: info_topic(t) for t in (_named(cameras, images, "image") if cameras else sorted(streams.values()))},
        tuple(notes),
    )
    for topic, info in rig.cameras.items():
        if info not in types:
            raise InputError(f"{topic} has no calibration: there is no {info}.")
    if not rig.sensors:
        raise InputError(
            "No usable sensor: a lidar needs a PointCloud2 topic, and a camera an image topic with camera_info "
            f"beside it. Topics: {', '.join(sorted(types)) or 'none'}."
        )
    return rig


def _named(names: Sequence[str], candidates: Sequence[str], kind: str) -> tuple[str, ...]:
    topics = tuple(dict.fromkeys(name if name in candidates else "/" + name.lstrip("/") for name in names if name != NONE))
    for topic in topics:
        if topic not in candidates:
            raise InputError(f"There is no {kind} topic {topic}. Candidates: {', '.join(candidates) or 'none'}.")
    return topics
