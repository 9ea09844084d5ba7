"""A bag's sensors, as the node would have heard them."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

from hyperdum_ros.data.bag import Bag, Record
from hyperdum_ros.errors import InputError
from hyperdum_ros.sensors.intake import Intake
from hyperdum_ros.sensors.radars import Sign, sign_of
from hyperdum_ros.sensors.rig import CLOUDS, TF, find_rig
from hyperdum_ros.sensors.rig_file import read_rig_file
from hyperdum_ros.sensors.sync import Moment
from hyperdum_ros.sensors.transforms import MissingTransformError
from hyperdum_ros.settings import Settings

FIRST_TRANSFORMS = 500  # messages on /tf, among which a mount that is repeated there must appear
FIRST_CLOUDS = 200  # among which one must not be empty


def _first_sign(bag: Bag, topic: str) -> Sign | None:
    records = islice(bag.messages([topic], lambda *_: None), FIRST_CLOUDS)
    return next(filter(None, (sign_of(message) for _, message, _ in records)), None)


class Recording:
    """Iterate for the moments, and give each to `intake.decode` for a frame.

    A missing transform ends the run, unless it is only a radar's.
    """

    def __init__(self, bag: Bag, settings: Settings, min_image_width: int) -> None:
        rig_file = read_rig_file(settings.rig)
        signs = {topic: _first_sign(bag, topic) for topic, kind in bag.types.items() if kind == CLOUDS[0]}
        self.bag, self.rig = bag, find_rig(bag.types, settings, rig_file.cameras, signs)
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
        if isinstance(error, MissingTransformError) and topic not in self.rig.radars:
            raise InputError(f"{topic}: {error}.")
        self._skipped[topic] += 1
        self._first_problem.setdefault(topic, str(error))
