"""One sensor's last few messages, and what their timing says of it."""

import statistics
from collections import deque
from typing import Any

MAX_SKEW_NS = 75_000_000  # between a frame's stamp and a message that it uses
FIRST_PERIOD_NS = 200_000_000  # assumed until a sensor has sent twice
DEAD_AFTER_PERIODS = 2.5
OTHER_CLOCK_NS = 500_000_000  # no driver is this much later than another
QUEUE = 16


def stamp_ns(message: Any) -> int:
    return int(message.header.stamp.sec) * 10**9 + int(message.header.stamp.nanosec)


class Stream:
    def __init__(self) -> None:
        self._messages: deque[tuple[int, Any]] = deque(maxlen=QUEUE)  # by the sensor's own stamps
        self._stamp_gaps: deque[int] = deque(maxlen=QUEUE)
        self._arrival_gaps: deque[int] = deque(maxlen=QUEUE)
        self.period_ns = self.arrival_period_ns = FIRST_PERIOD_NS
        self.heard_ns: int | None = None  # its last arrival, or when waiting for it began
        self.latest_ns: int | None = None  # its own latest stamp
        self.lead_ns: int | None = None  # that stamp less its arrival
        self.shift_ns = 0  # from its own clock to the frames'
        self.received = self.lost = 0
        self.stuck = False  # whether its last message repeated a stamp
        self.excused = False  # whether its silence since then has already been put down to a pause

    def restart(self, now_ns: int) -> None:
        self._messages.clear()
        self.heard_ns, self.latest_ns, self.lead_ns, self.shift_ns = now_ns, None, None, 0

    def loops_at(self, stamp: int) -> bool:
        """Whether the stamp falls further back than a message out of order would, as when a bag starts again."""
        return self.latest_ns is not None and self.latest_ns - stamp > min(2.5 * self.period_ns, 10**9)

    def add(self, stamp: int, message: Any, now_ns: int) -> None:
        if self.latest_ns is not None and self.heard_ns is not None and stamp > self.latest_ns:
            self._stamp_gaps.append(stamp - self.latest_ns)
            self._arrival_gaps.append(now_ns - self.heard_ns)
            self.period_ns = statistics.median_low(self._stamp_gaps)
            self.arrival_period_ns = max(statistics.median_high(self._arrival_gaps), self.period_ns)
            # Even when most messages are lost, some two in a row come through. A longer gap is an outage.
            skipped = round(self._stamp_gaps[-1] / sorted(self._stamp_gaps)[len(self._stamp_gaps) // 8]) - 1
            self.lost += skipped if 0 < skipped < 10 else 0
        self._messages.append((stamp, message))
        self.heard_ns, self.latest_ns, self.lead_ns = now_ns, stamp, stamp - now_ns
        self.received, self.excused = self.received + 1, False

    def excuse(self, now_ns: int) -> None:
        """It has a little over one more period in which to speak."""
        self.heard_ns = now_ns - int((DEAD_AFTER_PERIODS - 1.2) * self.arrival_period_ns)
        self.lead_ns, self.excused = None, True

    def align(self, reference: "Stream") -> None:
        """A sensor on another clock is matched by arrival instead."""
        gap = (reference.lead_ns or 0) + reference.shift_ns - (self.lead_ns or 0)
        limit = max(OTHER_CLOCK_NS, 2 * max(self.period_ns, reference.period_ns))
        if abs(gap) < limit // 2 or (abs(gap) < limit and not self.shift_ns):
            self.shift_ns = 0
        else:
            self.shift_ns = gap if abs(gap - self.shift_ns) > limit // 2 else self.shift_ns + (gap - self.shift_ns) // 8

    def alive(self, now_ns: int) -> bool:
        return self.heard_ns is not None and now_ns - self.heard_ns <= DEAD_AFTER_PERIODS * self.arrival_period_ns

    def settled(self, stamp: int) -> bool:
        """Whether the message nearest to the stamp has come, or none near enough is due."""
        if self.latest_ns is None:
            return False
        age = stamp - self.latest_ns - self.shift_ns
        return age <= min(self.period_ns // 2, MAX_SKEW_NS) or (
            bool(self._stamp_gaps) and self.period_ns - age > 1.5 * MAX_SKEW_NS
        )

    def nearest(self, stamp: int) -> tuple[int, Any] | None:
        near = [
            (own + self.shift_ns, message)
            for own, message in self._messages
            if abs(own + self.shift_ns - stamp) <= MAX_SKEW_NS
        ]
        return min(near, key=lambda entry: abs(entry[0] - stamp), default=None)

    def forget_before(self, stamp: int) -> None:
        while self._messages and self._messages[0][0] + self.shift_ns < stamp:
            self._messages.popleft()
