"""The algorithm. The node and the replay are thin shells around it."""

import time
from dataclasses import replace

from hyperdum_ros.detection.probe import probe_frame
from hyperdum_ros.detection.task import DetectionTask
from hyperdum_ros.frame import Frame, Result, SensorHealth
from hyperdum_ros.health import Health
from hyperdum_ros.runtime.engines import open_engine
from hyperdum_ros.runtime.model import Model, open_model
from hyperdum_ros.sensors.intake import Intake
from hyperdum_ros.sensors.sync import Moment
from hyperdum_ros.settings import Settings


class Pipeline:
    def __init__(self, settings: Settings | None = None, model: Model | None = None) -> None:
        settings = settings or Settings()
        self.model = model or open_model(settings.model)
        self.task = DetectionTask(self.model.card.layout, self.model.scorer, settings.min_score)
        self.engine, self.warning = open_engine(
            self.model, settings.engine, settings.cpu_threads, lambda: self.task.inputs(probe_frame(cameras=1))
        )
        self.health = Health(self.model.card)

    def process(self, frame: Frame) -> Result:
        if not frame.usable:
            return Result(
                frame.stamp_ns, frame.frame_id, None, dict.fromkeys([*frame.scans, *frame.images], SensorHealth())
            )
        outputs = self.engine.run(self.task.inputs(frame))
        sensors = self.health.update(self.task.readings(frame, outputs))
        return Result(
            frame.stamp_ns, frame.frame_id, frame.published(self.task.decode(frame, outputs, sensors)), sensors
        )

    def warm_up(self, cameras: int) -> None:
        """Load compiled code and build engines for this many cameras now, not while the first frame waits."""
        frame = probe_frame(cameras)
        outputs = self.engine.run(self.task.inputs(frame))
        self.task.decode(frame, outputs, {})

    def process_messages(self, intake: Intake, moment: Moment) -> tuple[Frame, Result]:
        """Messages in to detections out, timed."""
        start = time.perf_counter()
        frame = intake.decode(moment)
        decoded = time.perf_counter()
        result = self.process(frame)
        end = time.perf_counter()
        seconds = {"decode": decoded - start, "detect": end - decoded, "total": end - start}
        return frame, replace(result, latency_ms={stage: 1e3 * taken for stage, taken in seconds.items()})
