"""Which messages belong to one moment. Nothing is decoded here, so an unused image costs nothing."""

import statistics
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

MAX_SKEW_NS = 75_000_000  # between a frame's stamp and a message that it uses
MAX_WAIT_NS = 100_000_000  # for a live sensor whose message is late
FIRST_PERIOD_NS = 200_000_000  # assumed until a sensor has sent twice
DEAD_AFTER_PERIODS = 2.5
RESTART_NS = 1_000_000_000  # stamps that fall back this far mean a bag that loops
QUEUE = 16


def stamp_ns(message: Any) -> int:
    return int(message.header.stamp.sec) * 10**9 + int(message.header.stamp.nanosec)


@dataclass(frozen=True)
class Moment:
    stamp_ns: int
    messages: dict[str, Any]  # by topic; a sensor with nothing near the stamp is left out


class _Stream:
    """The last few messages of one sensor."""

    def __init__(self, now_ns: int) -> None:
        self.messages: deque[tuple[int, Any]] = deque(maxlen=QUEUE)
        self.heard_ns = now_ns
        self.period_ns = FIRST_PERIOD_NS

    def add(self, stamp: int, message: Any, now_ns: int) -> None:
        self.messages.append((stamp, message))
        self.heard_ns = now_ns
        gaps = [later - earlier for (earlier, _), (later, _) in pairwise(self.messages) if later > earlier]
        self.period_ns = statistics.median_low(gaps) if gaps else FIRST_PERIOD_NS

    def alive(self, now_ns: int) -> bool:
        return now_ns - self.heard_ns <= DEAD_AFTER_PERIODS * self.period_ns

    def settled(self, stamp: int) -> bool:
        """Whether the message nearest to the stamp has come."""
        return bool(self.messages) and stamp - self.messages[-1][0] <= min(self.period_ns // 2, MAX_SKEW_NS)

    def nearest(self, stamp: int) -> Any:
        at, message = min(self.messages, key=lambda entry: abs(entry[0] - stamp), default=(stamp, None))
        return message if abs(at - stamp) <= MAX_SKEW_NS else None


class Synchroniser:
    """The first live sensor triggers a moment, and every other one gives its nearest message.

    `now_ns` is the time of arrival: the node's clock, or a bag's time of recording.
    """

    def __init__(self, sensors: Sequence[str]) -> None:
        self._sensors = sensors
        self._streams: dict[str, _Stream] = {}
        self._waiting: deque[tuple[int, int]] = deque()  # stamp, deadline
        self._last_stamp_ns = -1

    def push(self, topic: str, message: Any, now_ns: int) -> list[Moment]:
        moments, stamp = self.poll(now_ns), stamp_ns(message)
        earlier = self._streams[topic].messages if self._streams else None
        if earlier is None or (earlier and stamp < earlier[-1][0] - RESTART_NS):
            moments += self.flush()
            self._streams = {sensor: _Stream(now_ns) for sensor in self._sensors}
            self._last_stamp_ns = -1
        elif self.silent(now_ns):
            self._resume(now_ns)
        self._streams[topic].add(stamp, message, now_ns)
        leader = next(sensor for sensor, stream in self._streams.items() if stream.alive(now_ns))
        if topic == leader and stamp > self._last_stamp_ns:
            self._last_stamp_ns = stamp
            self._waiting.append((stamp, now_ns + MAX_WAIT_NS))
        return moments + self.poll(now_ns)

    def poll(self, now_ns: int) -> list[Moment]:
        """The moments that are complete, or have waited long enough."""
        moments = []
        while self._waiting:
            stamp, deadline_ns = self._waiting[0]
            late = any(stream.alive(now_ns) and not stream.settled(stamp) for stream in self._streams.values())
            if late and now_ns < deadline_ns and len(self._waiting) < QUEUE // 2:
                break
            moments.append(self._release())
        return moments

    def flush(self) -> list[Moment]:
        return [self._release() for _ in range(len(self._waiting))]

    def silent(self, now_ns: int) -> bool:
        """Whether no sensor is alive."""
        return not any(stream.alive(now_ns) for stream in self._streams.values())

    def _resume(self, now_ns: int) -> None:
        """A pause of all sensors, as between two clips of a bag, is the death of none."""
        paused_ns = max(stream.heard_ns for stream in self._streams.values())
        for stream in self._streams.values():
            if stream.alive(paused_ns):
                stream.heard_ns = now_ns

    def _release(self) -> Moment:
        stamp, _ = self._waiting.popleft()
        nearest = {topic: stream.nearest(stamp) for topic, stream in self._streams.items()}
        return Moment(stamp, {topic: message for topic, message in nearest.items() if message is not None})
