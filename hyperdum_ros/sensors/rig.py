"""Which topics are the sensors."""

import posixpath
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from hyperdum_ros.errors import InputError
from hyperdum_ros.sensors.limits import MAX_CAMERAS, MAX_LIDARS

CLOUDS = (
    "sensor_msgs/msg/PointCloud2",
    "livox_ros_driver2/msg/CustomMsg",
    "livox_ros_driver/msg/CustomMsg",
    "livox_interfaces/msg/CustomMsg",
)
RAW_IMAGE, COMPRESSED_IMAGE = IMAGES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
CAMERA_INFO, TF_MESSAGE = "sensor_msgs/msg/CameraInfo", "tf2_msgs/msg/TFMessage"
TF_STATIC, TF = "/tf_static", "/tf"
NONE = "none"

NO_LIDAR = re.compile(r"radar|depth|costmap|mapping|(^|[/_])map($|[/_])", re.IGNORECASE)
MERGED = re.compile(r"concat|merged|fused", re.IGNORECASE)
DERIVED = re.compile(r"filter|ground|crop|downsampl|voxel|obstacle|cluster|segment|registered|camera|stereo|/zed", re.I)
NO_CAMERA = re.compile(r"depth|disparity", re.IGNORECASE)


@dataclass(frozen=True)
class Rig:
    lidars: tuple[str, ...]
    cameras: dict[str, str | None]  # image topic: its CameraInfo topic, or None where a rig file calibrates it
    notes: tuple[str, ...] = ()  # choices that a user may want to change
    transforms: tuple[str, ...] = (TF_STATIC, TF)

    @property
    def sensors(self) -> tuple[str, ...]:
        """In the order in which they may lead a frame."""
        return (*self.lidars, *self.cameras)

    @property
    def topics(self) -> set[str]:
        return {*self.sensors, *filter(None, self.cameras.values()), *self.transforms}


def info_topic(image_topic: str) -> str:
    """By image_transport's convention, CameraInfo sits beside the image's base topic."""
    return posixpath.join(posixpath.dirname(image_topic.removesuffix("/compressed")), "camera_info")


def is_rectified(image_topic: str) -> bool:
    return "rect" in re.split("[/_]", image_topic) or "rectified" in image_topic


def find_rig(
    types: Mapping[str, str], lidars: Sequence[str] = (), cameras: Sequence[str] = (), calibrated: Collection[str] = ()
) -> Rig:
    """Choose sensors among topics, given their message types. Named topics win, and "none" names no topic.

    A camera in `calibrated` needs no CameraInfo.
    """
    notes: list[str] = []
    clouds, images = (sorted(topic for topic in types if types[topic] in kinds) for kinds in (CLOUDS, IMAGES))
    chosen_lidars = _named(lidars, clouds, "point cloud") if lidars else _find_lidars(clouds, notes)
    chosen_cameras = _named(cameras, images, "image") if cameras else _find_cameras(images, types, calibrated, notes)
    rig = Rig(
        chosen_lidars,
        {topic: None if topic in calibrated else info_topic(topic) for topic in chosen_cameras},
        tuple(notes),
    )
    for topic, info in rig.cameras.items():
        if info and info not in types:
            raise InputError(f"{topic} has no calibration: there is no {info}. Record it, or give a rig file.")
    if not rig.sensors:
        raise InputError(
            "No usable sensor: a lidar needs a PointCloud2 topic, and a camera an image topic with camera_info "
            f"beside it. Topics: {', '.join(sorted(types)[:40]) or 'none'}."
        )
    if len(rig.lidars) > MAX_LIDARS or len(rig.cameras) > MAX_CAMERAS:
        raise InputError(
            f"There are {len(rig.lidars)} lidars and {len(rig.cameras)} cameras; "
            f"the limits are {MAX_LIDARS} and {MAX_CAMERAS}."
        )
    return replace(rig, transforms=_find_transforms(types, rig.sensors[0]))


def _find_lidars(clouds: Sequence[str], notes: list[str]) -> tuple[str, ...]:
    """A merged cloud if there is one, or else all that no other node seems to have made."""
    candidates = [topic for topic in clouds if not NO_LIDAR.search(topic)]
    original = [topic for topic in candidates if not DERIVED.search(topic)] or candidates
    chosen = [topic for topic in original if MERGED.search(topic)][:1] or original
    if len(candidates) > 1:
        notes.append(
            f"Of the clouds {', '.join(candidates)}, the lidars are taken to be {', '.join(chosen)}. "
            "Name the lidar topics to choose"
        )
    return tuple(chosen)


def _find_cameras(
    images: Sequence[str], types: Mapping[str, str], calibrated: Collection[str], notes: list[str]
) -> tuple[str, ...]:
    """One stream for each camera: a rig file's, then rectified before raw, and uncompressed before compressed."""
    streams: dict[str, list[str]] = {}
    for topic in sorted(
        images,
        key=lambda t: (t not in calibrated, "mono" in t, not is_rectified(t), types[t] != RAW_IMAGE, "color" not in t),
    ):
        if topic in calibrated:
            streams.setdefault(topic if info_topic(topic) in streams else info_topic(topic), []).append(topic)
        elif not NO_CAMERA.search(topic):
            if types.get(info_topic(topic)) == CAMERA_INFO or info_topic(topic) in streams:
                streams.setdefault(info_topic(topic), []).append(topic)
            else:
                notes.append(f"{topic} is not used: it has no {info_topic(topic)}. Give a rig file to use it")
    notes += [
        f"Of {', '.join(topics)}, the first is used. Name the camera topics to choose"
        for topics in streams.values()
        if len(topics) > 1
    ]
    return tuple(sorted(topics[0] for topics in streams.values()))


def _find_transforms(types: Mapping[str, str], leader: str) -> tuple[str, ...]:
    """The usual two, and a robot's own under a namespace: the leading sensor's, or the only one."""
    own = [topic for topic in types if topic.endswith((TF, TF_STATIC)) and topic not in (TF, TF_STATIC)]
    spaces = {posixpath.dirname(topic) for topic in own}
    return TF_STATIC, TF, *(t for t in sorted(own) if len(spaces) == 1 or leader.startswith(posixpath.dirname(t) + "/"))


def _named(names: Sequence[str], candidates: Sequence[str], kind: str) -> tuple[str, ...]:
    topics = tuple(
        dict.fromkeys(name if name in candidates else "/" + name.lstrip("/") for name in names if name != NONE)
    )
    for topic in topics:
        if topic not in candidates:
            raise InputError(f"There is no {kind} topic {topic}. Candidates: {', '.join(candidates) or 'none'}.")
    return topics
