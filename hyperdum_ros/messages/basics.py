"""Small messages that the others are made of."""

import math
from collections.abc import Callable, Sequence
from typing import Any

Make = Callable[..., Any]  # make("std_msgs/Header", frame_id=...): rclpy's types or a bag's


def header(make: Make, stamp_ns: int, frame_id: str) -> Any:
    sec, nanosec = divmod(stamp_ns, 10**9)
    return make("std_msgs/Header", stamp=make("builtin_interfaces/Time", sec=sec, nanosec=nanosec), frame_id=frame_id)


def xyz(make: Make, kind: str, values: Sequence[float]) -> Any:
    """rclpy serialises anything but a Python float as garbage, with no error."""
    return make(f"geometry_msgs/{kind}", x=float(values[0]), y=float(values[1]), z=float(values[2]))


def quaternion(make: Make, xyzw: Sequence[float]) -> Any:
    return make("geometry_msgs/Quaternion", x=float(xyzw[0]), y=float(xyzw[1]), z=float(xyzw[2]), w=float(xyzw[3]))


def pose(make: Make, position: Sequence[float], yaw: float = 0.0, orientation: Sequence[float] | None = None) -> Any:
    """An `orientation` replaces the yaw."""
    heading = quaternion(make, orientation or (0, 0, math.sin(yaw / 2), math.cos(yaw / 2)))
    return make("geometry_msgs/Pose", position=xyz(make, "Point", position), orientation=heading)
