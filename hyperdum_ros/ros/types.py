"""rclpy's message types, by name."""

from functools import cache
from importlib import import_module
from typing import Any


@cache
def message_type(kind: str) -> Any:
    """From "std_msgs/Header" or "std_msgs/msg/Header"."""
    package, *_, name = kind.split("/")
    return getattr(import_module(f"{package}.msg"), name)
