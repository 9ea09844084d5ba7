"""The node's output topics."""

from importlib.util import find_spec
from typing import Any

from rclpy.node import Node

from hyperdum_ros.detection.layout import Layout
from hyperdum_ros.frame import Frame, Result
from hyperdum_ros.messages import autoware
from hyperdum_ros.outputs import outputs
from hyperdum_ros.ros.types import make, message_type

DEPTH = 5


class Publishers:
    def __init__(self, node: Node, layout: Layout) -> None:
        self._node, self._layout, self._autoware = node, layout, find_spec(autoware.PACKAGE) is not None
        self._by_topic: dict[str, Any] = {}

    def advertise(self, frame: Frame, result: Result) -> None:
        """The topics that results of this kind will need, so that consumers connect before the first one."""
        for topic, kind, _ in outputs(make, frame, result, self._layout, self._autoware):
            if topic not in self._by_topic:
                self._by_topic[topic] = Node.create_publisher(self._node, message_type(kind), f"~/{topic}", DEPTH)

    def publish(self, frame: Frame, result: Result) -> None:
        """A message is made only while someone subscribes."""
        for topic, _, message in outputs(make, frame, result, self._layout, self._autoware):
            if message and self._by_topic[topic].get_subscription_count():
                self._by_topic[topic].publish(message())

    def close(self) -> None:
        for publisher in self._by_topic.values():
            Node.destroy_publisher(self._node, publisher)
