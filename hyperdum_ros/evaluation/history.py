"""What a replay remembers of its frames, for the summary and the report: a few numbers each, and a few pictures."""

import base64
from array import array
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.evaluation.pictures import draw_camera, draw_from_above
from hyperdum_ros.frame import Frame, Result, SensorHealth
from hyperdum_ros.messages.palette import SHOWN_SCORE

PICTURES = 120  # in one report, whatever the length of the bag
MIN_SNAPSHOTS = 12


@dataclass(frozen=True)
class Snapshot:
    time_s: float
    above: str  # base64 JPEG
    cameras: dict[str, str | None]
    sensors: dict[str, SensorHealth]
    boxes: int


def _jpeg(pixels: NDArray) -> str:
    return base64.b64encode(cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tobytes()).decode()


class History:
    def __init__(self, expected_frames: int, cameras: int, range_m: float) -> None:
        self._most, self._range_m = max(PICTURES // (cameras + 1), MIN_SNAPSHOTS), range_m
        self._stride = max(-(-expected_frames // self._most), 1)
        self._start_ns: int | None = None
        self.times_s = array("d")
        self.latency_ms: dict[str, array[float]] = defaultdict(lambda: array("f"))
        self.uncertainty: dict[str, array[float]] = defaultdict(lambda: array("f"))
        self.weight: dict[str, array[float]] = defaultdict(lambda: array("f"))
        self.states: dict[str, list[str]] = defaultdict(list)
        self.causes: Counter[tuple[str, str]] = Counter()  # frames, by topic and cause
        self.boxes: Counter[str] = Counter()
        self.snapshots: list[Snapshot] = []
        self.usable_frames = 0

    def add(self, frame: Frame, result: Result) -> None:
        self._start_ns = result.stamp_ns if self._start_ns is None else self._start_ns
        time_s = (result.stamp_ns - self._start_ns) / 1e9
        shown = [box for box in result.detections or [] if sum(box.scores.values()) >= SHOWN_SCORE]
        if len(self.times_s) % self._stride == 0:
            level = frame.levelled(shown)
            cameras = {
                topic: _jpeg(draw_camera(image, level)) if image else None for topic, image in frame.images.items()
            }
            above = _jpeg(draw_from_above(frame.points, level, self._range_m))
            self.snapshots.append(Snapshot(time_s, above, cameras, result.sensors, len(shown)))
            if len(self.snapshots) > self._most:  # more frames than the first sensor had messages
                self.snapshots, self._stride = self.snapshots[::2], self._stride * 2
        self.times_s.append(time_s)
        self.usable_frames += frame.usable
        self.boxes.update(box.best[0] for box in shown)
        for stage, taken_ms in result.latency_ms.items():
            self.latency_ms[stage].append(taken_ms)
        for topic, health in result.sensors.items():
            self.uncertainty[topic].append(health.uncertainty)
            self.weight[topic].append(health.weight)
            self.states[topic].append(health.state)
            if health.cause:
                self.causes[topic, health.cause] += 1

    def warnings(self) -> list[str]:
        return [f"{topic}, in {count} frames: {cause}." for (topic, cause), count in self.causes.items()]

    def episodes(self, topic: str) -> list[dict[str, Any]]:
        """The stretches in which a sensor was not ok."""
        runs = ((state, list(run)) for state, run in groupby(range(len(self.times_s)), self.states[topic].__getitem__))
        return [
            {"state": state, "from_s": self.times_s[run[0]], "to_s": self.times_s[run[-1]], "frames": len(run)}
            for state, run in runs
            if state != "ok"
        ]

    def summary(self) -> dict[str, Any]:
        return {
            "frames": len(self.times_s),
            "duration_s": max(self.times_s),
            "boxes": dict(self.boxes.most_common()),
            "latency_ms": {
                stage: {"median": round(float(np.median(times)), 2), "p99": round(float(np.percentile(times, 99)), 2)}
                for stage, times in self.latency_ms.items()
            },
            "sensors": {
                topic: {
                    "mean_uncertainty": round(float(np.mean(self.uncertainty[topic])), 4),
                    "frames": dict(Counter(states)),
                    "episodes": self.episodes(topic),
                }
                for topic, states in self.states.items()
            },
        }
