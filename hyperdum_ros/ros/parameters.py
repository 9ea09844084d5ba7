"""The settings as ROS parameters."""

from dataclasses import fields
from typing import Any

from rcl_interfaces.msg import ParameterDescriptor
from rclpy.node import Node

from hyperdum_ros.errors import InputError
from hyperdum_ros.settings import Settings

LIVE = {setting.name for setting in fields(Settings) if setting.metadata.get("live")}
KINDS = {setting.name: setting.type for setting in fields(Settings)}


def declare_parameters(node: Node) -> None:
    """Types are checked here and not by rclpy, which would refuse 1 for 1.0, or one topic for a list of them."""
    for setting in fields(Settings):
        text = setting.metadata["help"] + ("" if setting.name in LIVE else " Read when the node is configured.")
        default: Any = "" if setting.default == () else setting.default
        node.declare_parameter(setting.name, default, ParameterDescriptor(description=text, dynamic_typing=True))
    node.declare_parameter(
        "autostart", True, ParameterDescriptor(description="Configure and activate at start.", read_only=True)
    )


def read_settings(node: Node, changes: dict[str, Any] | None = None) -> Settings:
    values = {name: node.get_parameter(name).value for name in KINDS} | (changes or {})
    return Settings(**{name: _converted(name, values[name]) for name in KINDS})


def _converted(name: str, value: Any) -> Any:
    kind: Any = KINDS[name]
    if many := getattr(kind, "__args__", None):
        items = value.replace(",", " ").split() if isinstance(value, str) else value or []
        try:
            return tuple(many[0](item) for item in items if item != "")
        except (TypeError, ValueError):
            raise InputError(f"{name} is {value!r}; it must be a list of {many[0].__name__}.") from None
    if type(value) is kind or (type(value) in (int, float) and kind in (int, float) and value % 1 == 0):
        return kind(value)
    raise InputError(f"{name} is {value!r}; it must be of type {kind.__name__}.")
