"""A bag's sensors, as the node would have heard them."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

from hyperdum_ros.data.bag import Bag, Record
from hyperdum_ros.errors import InputError
from hyperdum_ros.sensors.intake import Intake
from hyperdum_ros.sensors.rig import TF, find_rig
from hyperdum_ros.sensors.rig_file import read_rig_file
from hyperdum_ros.sensors.sync import Moment
from hyperdum_ros.sensors.transforms import MissingTransformError
from hyperdum_ros.settings import Settings

FIRST_TRANSFORMS = 500  # messages on /tf, among which a mount that is repeated there must appear


class Recording:
    """Iterate for the moments, and give each to `intake.decode` for a frame. A missing transform ends the run."""

    def __init__(self, bag: Bag, settings: Settings, min_image_width: int) -> None:
        rig_file = read_rig_file(settings.rig)
        self.bag, self.rig = bag, find_rig(bag.types, settings.lidar_topics, settings.camera_topics, rig_file.cameras)
        self.intake = Intake(self.rig, rig_file, settings, min_image_width, self._note)
        self.expected_frames = bag.counts[self.rig.sensors[0]]
        self._skipped: Counter[str] = Counter()
        self._first_problem: dict[str, str] = {}

    def __iter__(self) -> Iterator[Moment]:
        for record in self.records():
            yield from self.intake.push(*record)
        yield from self.intake.sync.flush()

    def records(self) -> Iterator[Record]:
        """Calibration comes first: it held before the first scan, even if it was recorded after it."""
        for topic in self.rig.transforms:
            yield from islice(self.bag.messages([topic], self._note), FIRST_TRANSFORMS if topic.endswith(TF) else None)
        for info in filter(None, self.rig.cameras.values()):
            yield from islice(self.bag.messages([info], self._note), 1)
        yield from self.bag.messages(self.rig.topics, self._note)

    def problems(self) -> list[str]:
        return [
            f"{topic}: {count} of its messages were skipped; {self._first_problem[topic]}."
            for topic, count in self._skipped.items()
        ]

    def _note(self, topic: str, error: InputError) -> None:
        if isinstance(error, MissingTransformError):
            raise InputError(f"{topic}: {error}.")
        self._skipped[topic] += 1
        self._first_problem.setdefault(topic, str(error))
