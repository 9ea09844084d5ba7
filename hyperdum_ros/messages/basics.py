"""Small messages that the others are made of."""

import math
from collections.abc import Sequence
from typing import Any

from hyperdum_ros.messages.typestore import make


def header(stamp_ns: int, frame_id: str) -> Any:
    sec, nanosec = divmod(stamp_ns, 10**9)
    return make("std_msgs/Header", stamp=make("builtin_interfaces/Time", sec=sec, nanosec=nanosec), frame_id=frame_id)


def xyz(kind: str, values: Sequence[float]) -> Any:
    return make(f"geometry_msgs/{kind}", x=values[0], y=values[1], z=values[2])


def quaternion(xyzw: Sequence[float]) -> Any:
    return make("geometry_msgs/Quaternion", x=xyzw[0], y=xyzw[1], z=xyzw[2], w=xyzw[3])


def pose(position: Sequence[float], yaw: float = 0.0, orientation: Sequence[float] | None = None) -> Any:
    """An `orientation` replaces the yaw."""
    turned = quaternion(orientation or heading(yaw))
    return make("geometry_msgs/Pose", position=xyz("Point", position), orientation=turned)


def heading(yaw: float) -> tuple[float, ...]:
    return 0, 0, math.sin(yaw / 2), math.cos(yaw / 2)
