"""Each sensor's state, from its gate's readings over time."""

import statistics
from collections import defaultdict, deque

from numpy.typing import NDArray

from hyperdum_ros.frame import SensorHealth
from hyperdum_ros.hdc.spec import CONTEXT, PATCHES, UNCERTAINTY, WEIGHT
from hyperdum_ros.runtime.card import Card

DEGRADED_ABOVE, RECOVERED_BELOW = 0.5, 0.35  # the gap keeps the state from flapping
WINDOW = 3  # frames, whose median decides: one odd frame is no fault


class Health:
    def __init__(self, card: Card) -> None:
        self._contexts = card.contexts
        self._patches = {step.name: step.gate.patches for step in card.steps if step.gate}
        self._recent: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=WINDOW))
        self._degraded: dict[str, bool] = defaultdict(bool)

    def update(self, readings: dict[str, tuple[str, NDArray] | None]) -> dict[str, SensorHealth]:
        return {
            topic: self._judge(topic, *reading) if reading else SensorHealth() for topic, reading in readings.items()
        }

    def _judge(self, topic: str, gate: str, reading: NDArray) -> SensorHealth:
        uncertainty, weight = float(reading[UNCERTAINTY]), float(reading[WEIGHT])
        self._recent[topic].append(uncertainty)
        limit = RECOVERED_BELOW if self._degraded[topic] else DEGRADED_ABOVE
        self._degraded[topic] = statistics.median_low(self._recent[topic]) > limit
        context, patches = self._contexts[int(reading[CONTEXT])], reading[PATCHES:].reshape(self._patches[gate])
        return SensorHealth(uncertainty, weight, "degraded" if self._degraded[topic] else "ok", context, patches)
