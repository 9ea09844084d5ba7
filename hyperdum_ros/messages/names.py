"""Sensors' names in output topics."""

import re
from collections.abc import Collection
from itertools import chain, count

GENERIC_END = re.compile(r"(/(image_\w+|image|compressed|points|points_raw|pointcloud|point_cloud))+$")


def sensor_names(topics: Collection[str]) -> dict[str, str]:
    """/camera/front/image_raw/compressed is camera_front. A name that is taken gets a number."""
    names: dict[str, str] = {}
    for topic in topics:
        name = re.sub(r"[^A-Za-z0-9]+", "_", GENERIC_END.sub("", topic) or topic).strip("_")
        name = name if name[:1].isalpha() else f"sensor_{name}".rstrip("_")
        choices = chain([name], (f"{name}_{number}" for number in count(2)))
        names[topic] = next(choice for choice in choices if choice not in names.values())
    return names
