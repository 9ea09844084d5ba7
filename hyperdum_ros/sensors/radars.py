"""Telling a radar's cloud from a lidar's, which is the same type of message."""

import re
from typing import Any, Literal

RADAR_NAME = re.compile(
    r"((?<!laser_)radar|mmwave|smartmicro|umrr|oculii|(^|[/_])(ars_?\d{3}|[lms]rr(?![a-z])))"
    r"(?!.*(lidar|velodyne|ouster|hesai|livox))",  # the last word decides: a radar_car has a lidar too
    re.IGNORECASE,
)
RADAR_FIELD = re.compile(r"(^|_)rcs|cross_section", re.IGNORECASE)
LIKELY_FIELD = re.compile(r"snr|doppler|veloc|speed|range_?rate|^v_?(r|x|rad|radial)?(_comp\w*)?$", re.IGNORECASE)
LIDAR_FIELD = re.compile(r"^(ring|channel|line|line_index|reflectivity|laser_id)$", re.IGNORECASE)
MAX_TARGETS = 30_000  # of an imaging radar. A larger cloud with speeds is a frequency-modulated lidar's.
Sign = Literal["radar", "lidar", "neither"]


def sign_of(message: Any) -> Sign | None:
    """What a PointCloud2's fields and frame say of its sensor. None if it is too empty to tell."""
    names, count = [field.name for field in message.fields], message.height * message.width
    if any(map(RADAR_FIELD.search, names)):
        return "radar"
    if any(map(LIDAR_FIELD.search, names)):
        return "lidar"
    likely = any(map(LIKELY_FIELD.search, names)) or RADAR_NAME.search(message.header.frame_id)
    return None if not count else "radar" if likely and count <= MAX_TARGETS else "neither"


def is_radar(topic: str, sign: Sign | None) -> bool:
    """The topic's name counts where its messages say nothing."""
    return sign == "radar" or (sign != "lidar" and bool(RADAR_NAME.search(topic)))
