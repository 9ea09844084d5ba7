"""Reading a bag's messages."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.highlevel import AnyReader

from hyperdum_ros.errors import InputError
from hyperdum_ros.frame import Labels
from hyperdum_ros.messages.typestore import DETECTIONS, typestore
from hyperdum_ros.sensors.intake import OnError
from hyperdum_ros.sensors.streams import stamp_ns

LABELS = "/labels"
Record = tuple[str, Any, int]  # topic, message, time of recording


class Bag:
    def __init__(self, path: Path, reader: AnyReader) -> None:
        self.path, self._reader = path, reader
        used = [connection for connection in reader.connections if connection.msgcount]
        self.types = {connection.topic: connection.msgtype for connection in used}
        self.start_ns, self.duration_ns = reader.start_time, reader.duration
        self.offers = {  # as the recorder saw each topic's publishers
            connection.topic: "reliable"
            if all(qos.reliability.name == "RELIABLE" for qos in offered)
            else "best effort"
            for connection in used
            if (offered := getattr(connection.ext, "offered_qos_profiles", None))
        }
        self.counts: Counter[str] = Counter()
        for connection in used:
            self.counts[connection.topic] += connection.msgcount

    def messages(self, topics: Collection[str], on_error: OnError | None = None) -> Iterator[Record]:
        """With `on_error`, a message that does not parse goes there and costs only itself."""
        for connection, time_ns, raw in self._raw_messages(topics):
            try:
                message: Any = self._reader.deserialize(raw, connection.msgtype)
            except Exception as error:  # the generated parsers fail in many ways
                if on_error is None:
                    raise InputError(f"{self.path} has a damaged message on {connection.topic}.") from error
                on_error(connection.topic, InputError(f"the message is no whole {connection.msgtype}"))
            else:
                if hasattr(message, "K"):  # ROS 1 spells CameraInfo's matrices in capitals
                    message.d, message.k, message.p = message.D, message.K, message.P
                yield connection.topic, message, time_ns

    def _raw_messages(self, topics: Collection[str]) -> Iterator[tuple[Any, int, bytes]]:
        connections = [connection for connection in self._reader.connections if connection.topic in topics]
        try:
            yield from self._reader.messages(connections) if connections else ()  # to rosbags, none means all
        except Exception as error:  # each storage format and codec has errors of its own
            raise InputError(f"{self.path} is damaged: {error}") from error

    @property
    def identity(self) -> str:
        """The same for this recording wherever it lies."""
        size = sum(file.stat().st_size for file in (self.path.iterdir() if self.path.is_dir() else [self.path]))
        return repr((self.start_ns, self.duration_ns, sorted(self.counts.items()), size))

    @property
    def label_topic(self) -> str:
        """/labels, or else its only Detection3DArray topic."""
        topics = [topic for topic, kind in self.types.items() if kind == DETECTIONS]
        if LABELS not in topics and len(topics) != 1:
            raise InputError(
                f"{self.path} needs one Detection3DArray topic of labels, or one named /labels. "
                f"Found: {', '.join(topics) or 'none'}."
            )
        return LABELS if LABELS in topics else topics[0]

    def labels(self, topic: str, frame_id: str) -> dict[int, Labels]:
        """The boxes of a Detection3DArray topic, by stamp."""
        found = {}
        for _, message, _ in self.messages([topic]):
            if message.header.frame_id.lstrip("/") != frame_id:
                raise InputError(f"{topic} in {self.path} is in frame '{message.header.frame_id}', not '{frame_id}'.")
            labelled = [detection for detection in message.detections if detection.results]
            names = tuple(max(d.results, key=lambda r: r.hypothesis.score).hypothesis.class_id for d in labelled)
            found[stamp_ns(message)] = Labels(names, np.reshape([_box(d.bbox) for d in labelled], (-1, 7)))
        return found


def _box(bbox: Any) -> list[float]:
    p, q, size = bbox.center.position, bbox.center.orientation, bbox.size
    yaw = np.arctan2(2 * (q.w * q.z + q.x * q.y), q.w**2 + q.x**2 - q.y**2 - q.z**2)
    return [p.x, p.y, p.z, size.x, size.y, size.z, yaw]


@contextmanager
def open_bag(path: Path) -> Iterator[Bag]:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    try:
        reader = AnyReader([path], default_typestore=typestore())
        reader.open()
    except Exception as error:  # as above
        reason = " ".join(str(error).split()).rstrip(".")
        raise InputError(f"{path} is no readable bag ({reason}). Give the folder that holds metadata.yaml.") from error
    try:
        yield Bag(path, reader)
    finally:
        reader.close()
