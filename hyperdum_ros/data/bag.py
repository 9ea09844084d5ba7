"""Reading a bag as frames."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.highlevel import AnyReader

from hyperdum_ros.errors import InputError
from hyperdum_ros.frame import Labels
from hyperdum_ros.messages.typestore import typestore
from hyperdum_ros.sensors.intake import Intake
from hyperdum_ros.sensors.rig import TF_STATIC, find_rig
from hyperdum_ros.sensors.sync import Moment, stamp_ns
from hyperdum_ros.sensors.transforms import MissingTransformError


class Bag:
    def __init__(self, path: Path, reader: AnyReader) -> None:
        self.path, self._reader = path, reader
        used = [connection for connection in reader.connections if connection.msgcount]
        self.types = {connection.topic: connection.msgtype for connection in used}
        self.counts: Counter[str] = Counter()
        for connection in used:
            self.counts[connection.topic] += connection.msgcount

    def messages(self, topics: Collection[str]) -> Iterator[tuple[str, Any, int]]:
        """Topic, message and time of recording."""
        connections = [connection for connection in self._reader.connections if connection.topic in topics]
        if not connections:  # rosbags takes no connections to mean all of them
            return
        try:
            for connection, time_ns, raw in self._reader.messages(connections):
                yield connection.topic, self._reader.deserialize(raw, connection.msgtype), time_ns
        except Exception as error:  # each storage format and codec has errors of its own
            raise InputError(f"{self.path} is damaged: {error}") from error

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


class Recording:
    """A bag's sensors. Iterate for its moments, and give each to `intake.decode` for a frame."""

    def __init__(
        self, bag: Bag, base_frame: str, min_image_width: int, lidars: Sequence[str] = (), cameras: Sequence[str] = ()
    ) -> None:
        self.bag, self.rig = bag, find_rig(bag.types, lidars, cameras)
        self.intake = Intake(self.rig, base_frame, min_image_width, self._note)
        self.skipped: Counter[str] = Counter()  # messages by topic
        self.first_problem: dict[str, str] = {}
        self.expected_frames = bag.counts[self.rig.sensors[0]]

    def __iter__(self) -> Iterator[Moment]:
        # Latched topics may be recorded after the first scan, though they held before it.
        for record in self.bag.messages([TF_STATIC]):
            self.intake.push(*record)
        for info in self.rig.cameras.values():
            self.intake.push(*next(self.bag.messages([info])))
        for record in self.bag.messages(self.rig.topics):
            yield from self.intake.push(*record)
        yield from self.intake.sync.flush()

    def _note(self, topic: str, error: InputError) -> None:
        if isinstance(error, MissingTransformError):
            raise InputError(f"{topic}: {error}.")
        self.skipped[topic] += 1
        self.first_problem.setdefault(topic, str(error))
