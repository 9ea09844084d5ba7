"""What RViz shows, in standard markers."""

import math
from typing import Any

from hyperdum_ros.frame import INSIDE_90, Detection, Result
from hyperdum_ros.messages.basics import pose, xyz
from hyperdum_ros.messages.names import sensor_names
from hyperdum_ros.messages.palette import CLASS_RGB, OTHER_RGB, STATE_RGB, shown
from hyperdum_ros.messages.typestore import make

CUBE, CYLINDER, TEXT = 1, 3, 9  # Marker.type
DELETE_ALL = 3
LIFETIME_S = 1  # so that the last boxes do not outlive the node

GAUGES_AT, GAUGE_M, GAUGE_SPACING_M = (-2.0, -13.0, 9.0), 7.0, 1.8  # up in the air, clear of the densest returns


def marker_array(head: Any, result: Result) -> Any:
    """It starts by clearing the last one. RViz applies a whole array before it draws, so nothing flickers."""
    markers, lifetime = (
        [make("visualization_msgs/Marker", header=head, action=DELETE_ALL)],
        make("builtin_interfaces/Duration", sec=LIFETIME_S),
    )

    def add(
        space: str, kind: int, place: Any, size: tuple[float, ...], rgb: tuple[int, ...], alpha: float, text: str = ""
    ) -> None:
        colour = make("std_msgs/ColorRGBA", r=rgb[0] / 255, g=rgb[1] / 255, b=rgb[2] / 255, a=alpha)
        markers.append(
            make(
                "visualization_msgs/Marker", header=head, ns=space, id=len(markers), type=kind, pose=place,
                scale=xyz("Vector3", size), color=colour, lifetime=lifetime, text=text,
            )
        )  # fmt: skip

    for detection in shown(result.detections):
        (x, y, z), (name, score), height = detection.center, detection.best, detection.size[2]
        rgb, (major, minor, angle) = CLASS_RGB.get(name, OTHER_RGB), _ellipse(detection)
        add(
            "boxes",
            CUBE,
            pose(detection.center, detection.yaw, detection.orientation),
            detection.size,
            rgb,
            0.5,
        )
        add("labels", TEXT, pose((x, y, z + height / 2 + 0.9)), (0, 0, 0.9), rgb, 1.0, f"{name}:{score:.2f}")
        add(
            "ellipses",
            CYLINDER,
            pose((x, y, z + height / 2), angle),
            (major, minor, 0.05),
            (255, 255, 255),
            0.8,
        )
    names = sensor_names(result.sensors)
    for index, (topic, health) in enumerate(result.sensors.items()):
        (x, y, z), rgb = GAUGES_AT, STATE_RGB[health.state]
        x, filled = x - GAUGE_SPACING_M * index, max(health.uncertainty * GAUGE_M, 0.05)
        add("gauges", CUBE, pose((x, y, z)), (0.6, GAUGE_M, 0.05), OTHER_RGB, 0.4)
        add("gauges", CUBE, pose((x, y + (GAUGE_M - filled) / 2, z + 0.05)), (0.6, filled, 0.1), rgb, 1.0)
        add("gauges", TEXT, pose((x + 0.7, y, z + 0.4)), (0, 0, 0.9), rgb, 1.0, f"{names[topic]}:{health.state}")
    return make("visualization_msgs/MarkerArray", markers=markers)


def _ellipse(detection: Detection) -> tuple[float, float, float]:
    """The two diameters and the direction of the first."""
    xx, xy, yy = detection.covariance
    mean, spread = (xx + yy) / 2, math.hypot((xx - yy) / 2, xy)
    major, minor = (2 * math.sqrt(INSIDE_90 * max(variance, 1e-6)) for variance in (mean + spread, mean - spread))
    return major, minor, math.atan2(2 * xy, xx - yy) / 2
