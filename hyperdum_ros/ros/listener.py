"""Finding the sensors on the ROS graph, and subscribing to each in the best way that it offers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from hyperdum_ros.errors import InputError
from hyperdum_ros.ros.types import message_type
from hyperdum_ros.sensors import rig as topics
from hyperdum_ros.sensors.radars import Sign, is_radar, sign_of
from hyperdum_ros.sensors.rig import Rig, find_rig, info_topic
from hyperdum_ros.sensors.rig_file import read_rig_file
from hyperdum_ros.settings import Settings

SENSOR_DEPTH, TF_DEPTH = 4, 100
OWN_OUTPUT = "/heatmap/all/lidars"  # marks the topics of any hyperdum node, which are no sensors


class Listener:
    def __init__(
        self, node: Node, settings: Settings, on_message: Callable[[str, Any], None], modalities: Sequence[str] = ()
    ) -> None:
        self._node, self._on_message, self._modalities = node, on_message, modalities
        self.rig_file = read_rig_file(settings.rig)
        lidars, cameras, radars = (
            tuple(name if name == topics.NONE else self._resolved(name) for name in names)
            for names in (settings.lidar_topics, settings.camera_topics, settings.radar_topics)
        )
        self._settings = replace(settings, lidar_topics=lidars, camera_topics=cameras, radar_topics=radars)
        self._signs: dict[str, Sign | None] = {}  # by each cloud's first message that shows one
        # A named sensor belongs to the rig before it appears, and any sensor stays in it after it dies.
        self.types = {topics.TF: topics.TF_MESSAGE, topics.TF_STATIC: topics.TF_MESSAGE}
        self.types |= {name: topics.CLOUDS[0] for name in (*lidars, *radars) if name != topics.NONE}
        for name in set(cameras) - {topics.NONE}:
            self.types[name] = topics.COMPRESSED_IMAGE if name.endswith("/compressed") else topics.RAW_IMAGE
            self.types[info_topic(name)] = topics.CAMERA_INFO
        self.rig: Rig | None = None
        self.offers: dict[str, str] = {}  # by topic: reliable, best effort or no publisher
        self._subscriptions: dict[str, tuple[tuple[str, bool, bool], Any]] = {}

    def look(self) -> Rig:
        """The rig that the graph shows now. Raises InputError while there is none."""
        graph = dict(self._node.get_topic_names_and_types())
        own = tuple(name.removesuffix(OWN_OUTPUT) + "/" for name in graph if name.endswith(OWN_OUTPUT))
        wanted = (*topics.CLOUDS, *topics.IMAGES, topics.RADAR_SCAN, topics.CAMERA_INFO, topics.TF_MESSAGE)
        for name, kinds in graph.items():
            if any(kind in wanted for kind in kinds) and not name.startswith(own):
                for publisher in self._node.get_publishers_info_by_topic(name)[:1]:
                    self.types[name] = publisher.topic_type
        rig = find_rig(self.types, self._settings, self.rig_file.cameras, self._signs, self._modalities)
        if not find_spec("radar_msgs"):  # the other sensors are still of use
            unread = [topic for topic in rig.radars if self.types[topic] == topics.RADAR_SCAN]
            notes = (f"{topic} is not used: radar_msgs does not import" for topic in unread)
            rig = replace(rig, radars=tuple(t for t in rig.radars if t not in unread), notes=(*rig.notes, *notes))
        # A stream that appears later does not replace the one in use for that camera.
        if self.rig and not self._modalities:
            kept = {info_topic(topic): topic for topic in self.rig.cameras if self.offers.get(topic) != "no publisher"}
            cameras = [
                topic if topic in self.rig.cameras or info is None else kept.get(info, topic)
                for topic, info in rig.cameras.items()
            ]
            rig = replace(rig, cameras={t: None if t in self.rig_file.cameras else info_topic(t) for t in cameras})
        return rig

    def follow(self, rig: Rig) -> None:
        """Subscribe, and again where the offer has changed. A new rig starts afresh, so latched topics come again."""
        if not self.rig or rig.roles != self.rig.roles:
            self.close()
        self.rig = rig
        for name in sorted(rig.topics, key=lambda name: name in rig.sensors):
            offered = [publisher.qos_profile for publisher in self._node.get_publishers_info_by_topic(name)]
            reliable = all(qos.reliability == ReliabilityPolicy.RELIABLE for qos in offered)
            self.offers[name] = ("reliable" if reliable else "best effort") if offered else "no publisher"
            # An old scan is of no use, but calibration may have been sent only once.
            kept = [qos.durability == DurabilityPolicy.TRANSIENT_LOCAL for qos in offered]
            latched = (
                any(kept or [True]) if name.endswith(topics.TF_STATIC) else name in rig.cameras.values() and all(kept)
            )
            terms, current = (self.types[name], reliable, latched), self._subscriptions.get(name)
            if current is None or (offered and current[0] != terms):
                if current:
                    self._node.destroy_subscription(current[1])
                self._subscriptions[name] = terms, self._subscribe(name, *terms)

    def close(self) -> None:
        for _, subscription in self._subscriptions.values():
            self._node.destroy_subscription(subscription)
        self._subscriptions.clear()

    def _subscribe(self, name: str, kind: str, reliable: bool, latched: bool) -> Any:
        qos = QoSProfile(
            depth=TF_DEPTH if kind == topics.TF_MESSAGE else SENSOR_DEPTH,
            reliability=ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT,
            durability=DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE,
        )
        try:
            return self._node.create_subscription(message_type(kind), name, partial(self._hear, name), qos)
        except ImportError as error:
            raise InputError(
                f"{name} is a {kind}, which does not import. Source the workspace of its driver."
            ) from error

    def _hear(self, name: str, message: Any) -> None:
        """A cloud that proves to be of the other kind is held back, until the next look has moved it."""
        named = (*self._settings.lidar_topics, *self._settings.radar_topics)
        if self.rig and self.types[name] == topics.CLOUDS[0] and name not in named:
            self._signs[name] = self._signs.get(name) or sign_of(message)
            if is_radar(name, self._signs[name]) != (name in self.rig.radars):
                return
        self._on_message(name, message)

    def _resolved(self, name: str) -> str:
        try:
            return str(self._node.resolve_topic_name(name))
        except Exception as error:  # rclpy raises its own types, which differ between releases
            raise InputError(f"'{name}' is no valid topic name.") from error
