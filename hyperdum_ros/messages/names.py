"""Sensors' names in output topics."""

import re
from collections.abc import Collection

GENERIC_END = re.compile(r"(/(image_\w+|image|compressed|points|points_raw|pointcloud|point_cloud))+$")


def sensor_names(topics: Collection[str]) -> dict[str, str]:
    """/camera/front/image_raw/compressed is camera_front. Names that would clash get a number each."""
    short = [re.sub(r"[^A-Za-z0-9]+", "_", GENERIC_END.sub("", topic) or topic).strip("_") for topic in topics]
    short = [name if name[:1].isalpha() else f"sensor_{name}".rstrip("_") for name in short]
    return {
        topic: name if short.count(name) == 1 else f"{name}_{index}"
        for index, (topic, name) in enumerate(zip(topics, short, strict=True))
    }
