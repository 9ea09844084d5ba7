"""The algorithm. The node and the replay are thin shells around it."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import cast

from numpy.typing import NDArray

from hyperdum_ros.detection.probe import probe_frame
from hyperdum_ros.detection.task import DetectionTask
from hyperdum_ros.errors import InputError
from hyperdum_ros.frame import Frame, Result, SensorHealth
from hyperdum_ros.health import Health
from hyperdum_ros.probability.classes import ClassLayer
from hyperdum_ros.runtime.engines import check_agreement, open_engine
from hyperdum_ros.runtime.model import Model, open_model
from hyperdum_ros.runtime.onnx_engine import OnnxEngine
from hyperdum_ros.sensors.intake import Intake
from hyperdum_ros.sensors.repeats import Repeats
from hyperdum_ros.sensors.rig import NONE
from hyperdum_ros.sensors.sync import Moment
from hyperdum_ros.settings import Settings


class Pipeline:
    def __init__(self, settings: Settings | None = None, model: Model | None = None) -> None:
        settings = settings or Settings()
        self.model = model or open_model(settings.model)
        self.settings, scorer = suited(settings, self.model), self.model.scorer
        if settings.class_layer != "auto":
            scorer = replace(scorer, layer=cast(ClassLayer, settings.class_layer))
        # A task remembers its lidars' scans, so made-up frames go through another.
        self._rehearsal = DetectionTask(self.model.card.layout, scorer, settings.min_score, {})
        self.engine, self.warning = open_engine(
            self.model, settings.engine, settings.cpu_threads, lambda: self._rehearsal.inputs(probe_frame(cameras=1))
        )
        self.restart()

    def restart(self) -> None:
        """Forget the sensors, as before another drive."""
        layout, scorer = self.model.card.layout, self._rehearsal.scorer
        self.task = DetectionTask(layout, scorer, self.settings.min_score, self.model.usual_returns)
        self.repeats, self.health = Repeats(), Health(self.model)
        self.outputs: dict[str, NDArray] = {}  # the engine's, on the latest usable frame

    def process(self, frame: Frame) -> Result:
        if all(data is None for data in frame.sensors.values()):
            return Result(frame.stamp_ns, frame.frame_id, None, dict.fromkeys(frame.sensors, SensorHealth()))
        frame, frozen = self.repeats.screen(frame)
        self.outputs = outputs = self.engine.run(self.task.inputs(frame))
        self._ran_s = time.perf_counter()
        sensors = self.health.update(self.task.readings(frame, outputs), frozen)
        self.task.coverage.learn(self.health.sound())
        detections = frame.published(self.task.decode(frame, outputs, sensors)) if frame.usable else None
        return Result(frame.stamp_ns, frame.frame_id, detections, sensors)

    def warm_up(self, lidars: int = 1, cameras: int = 0, radars: int = 0) -> None:
        """Load compiled code and build engines for so many sensors now, not while the first frame waits."""
        frame = probe_frame(cameras, lidars=max(lidars, 1), radars=radars)
        if radars and not isinstance(self.engine, OnnxEngine):  # the check at the start skips their graphs
            check_agreement(
                self.engine, OnnxEngine(self.model, self.settings.cpu_threads), self._rehearsal.inputs(frame)
            )
        self._rehearsal.decode(frame, self.engine.run(self._rehearsal.inputs(frame)), {})

    def process_messages(
        self, intake: Intake, moment: Moment, alter: Callable[[Frame], Frame] = lambda frame: frame
    ) -> tuple[Frame, Result]:
        """Messages in to detections out, timed. `alter` may put faults in, off the clock."""
        start_s = time.perf_counter()
        frame = intake.decode(moment)
        decode_s, frame = time.perf_counter() - start_s, alter(frame)
        start_s = self._ran_s = time.perf_counter()
        result = self.process(frame)
        seconds = {"decode": decode_s, "network": self._ran_s - start_s, "boxes": time.perf_counter() - self._ran_s}
        seconds["total"] = sum(seconds.values())
        return frame, replace(result, latency_ms={stage: 1e3 * taken for stage, taken in seconds.items()})


def suited(settings: Settings, model: Model) -> Settings:
    """Those with which to look for sensors."""
    if model.card.widths.radar:
        return settings
    if set(settings.radar_topics) - {NONE}:
        raise InputError(f"The model in {model.folder} was trained without radar, so it cannot use one.")
    return replace(settings, radar_topics=(NONE,))
