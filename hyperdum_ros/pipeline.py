"""The algorithm. The node and the replay are thin shells around it."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from hyperdum_ros.frame import Finding, Frame, GateOutput, Result, SensorHealth
from hyperdum_ros.health.alignment.watch import load_kernels
from hyperdum_ros.health.checks import SensorChecks
from hyperdum_ros.health.monitor import HealthMonitor
from hyperdum_ros.health.weight_limits import WeightLimits
from hyperdum_ros.runtime.background import Background
from hyperdum_ros.runtime.engine import Inputs, ReducingEngine, ragged_names
from hyperdum_ros.runtime.engines import check_agreement, open_engine
from hyperdum_ros.runtime.first_start import first_start
from hyperdum_ros.runtime.heap import keep_freed_memory
from hyperdum_ros.runtime.model import Model
from hyperdum_ros.runtime.onnx_engine import OnnxEngine
from hyperdum_ros.runtime.tensorrt_plugins import load_libraries
from hyperdum_ros.scene.ground import Ground, estimate_ground
from hyperdum_ros.scene.mapping import Survey, complete_scene, survey_scans, warm_up_scene
from hyperdum_ros.scene.own_body import OwnBody
from hyperdum_ros.scene.tracker import Tracker, warm_up_tracker
from hyperdum_ros.sensors.frame_builder import FrameBuilder
from hyperdum_ros.sensors.kinds import SENSOR_KINDS
from hyperdum_ros.sensors.probe import probe_frame, probe_of_rig
from hyperdum_ros.sensors.rig_file import read_rig_file
from hyperdum_ros.sensors.sync import SyncedMessages
from hyperdum_ros.settings import Settings
from hyperdum_ros.tasks.registry import open_model
from hyperdum_ros.tasks.task import Task, TaskConfig, output_of

IN_THIS_THREAD = Background(threads=1)  # the node may pass an empty frame from any thread
PLANNED_POINT_COUNTS = (1 << 16, 1 << 17, 1 << 18, 1 << 19)  # of all lidars together
PLANNED_IMAGE_SIZE = (1280, 720)  # any size shares a plan, and this one also loads the kernel that shrinks images


class Pipeline:
    """Turns one drive's frames into results. It remembers the sensors, so give it the frames in order.

    Args:
        settings: What a deployment may choose, such as the model folder and the engine. The defaults if not given.
        model: A model that is loaded already, in place of `settings.model`.

    Raises:
        InputError: The settings or the model folder are not valid.
        EngineError: The engine that was asked for does not run.

    Example:
        frame, labels = next(simulate(seed=0, frames=1))
        result = Pipeline(Settings(min_score=0.3)).process(frame)
        print(result.detections[0].best, result.sensors)
    """

    def __init__(self, settings: Settings | None = None, model: Model[TaskConfig] | None = None) -> None:
        keep_freed_memory()
        settings = settings or Settings()
        model = model or open_model(settings.model)
        self.model = model if settings.detect else replace(model, card=model.card.monitoring())
        self.config = model.card.config
        self.settings = self.config.adapt_settings(settings)
        scene_warm_ups = [warm_up_tracker, warm_up_scene] if self.config.output.has_boxes else []
        first_start().share(scene_warm_ups, settings.cpu_threads)
        self._rig_file = read_rig_file(settings.rig)
        self.output = output_of(self.config, settings)
        # A task remembers its sensors, so synthetic frames go through one of their own.
        self._probe_task = self.config.start(self.model, self.settings)
        self._background = Background(settings.cpu_threads)
        self._limits = WeightLimits(self.model)
        load_libraries(self.config.tensorrt_plugins, settings.plugins)
        self.engine, self.warning = open_engine(
            self.model, settings.engine, settings.cpu_threads, lambda: self._probe_inputs(probe_frame(cameras=1))
        )
        self.restart()

    def restart(self) -> None:
        """Forget the sensors, as before another drive."""
        self.task = self.config.start(self.model, self.settings)
        self.checks = SensorChecks(self._rig_file, self.model.lidar_references)
        self.health = HealthMonitor(self.model, self.settings, self.checks)
        self._own_body = OwnBody()
        self.tracker = Tracker(self.config.classes, self.model.calibration)
        self.set_min_score(self.settings.min_score)

    def set_min_score(self, min_score: float) -> None:
        """Change the lowest score of detections and tracks. It may be called between frames."""
        self.settings = replace(self.settings, min_score=min_score)
        self.task.min_score = min_score
        self.tracker.min_score = min_score

    def process(self, frame: Frame) -> Result:
        """Return each sensor's health and the task's prediction for one frame.

        `Result.detections` is None if no sensor could look, and an empty list if nothing was found.
        The ground and the scene are found on a second thread, so their latency is only what the frame waits for them.
        """
        stopwatch = _Stopwatch()
        start = self._background.start if frame.has_scan else IN_THIS_THREAD.start
        ground_of_all_scans = start(estimate_ground, frame)
        screened, findings = self.checks.screen(frame)
        stopwatch.lap("checks")
        ground = ground_of_all_scans() if _have_same_scans(screened, frame) else estimate_ground(screened)
        frame = screened
        flat = ground.flatten(frame)
        survey = start(self._survey, frame, ground, findings) if self.config.output.has_boxes else None
        stopwatch.lap("scene")

        outputs = {} if frame.is_empty else self._run_network(self._inputs(self.task, flat, findings))
        stopwatch.lap("network")
        result = self._assess_sensors(frame, outputs, findings)
        stopwatch.lap("boxes")
        scene = start(complete_scene, survey(), result.sensors) if survey else None
        stopwatch.lap("scene")
        if frame.usable and self.settings.detect:
            result = self.task.decode(flat, outputs, result)
        stopwatch.lap("boxes")

        if scene:
            result = replace(result, scene=scene())
        if self.output.has_boxes:
            tracks = self.tracker.update(frame, result.detections, result.sensors, result.scene)
            result = replace(result, tracks=tracks)
        stopwatch.lap("scene")
        return replace(result, latency_ms=stopwatch.laps_ms)

    def process_messages(
        self, builder: FrameBuilder, synced: SyncedMessages, alter: Callable[[Frame], Frame] = lambda frame: frame
    ) -> tuple[Frame, Result]:
        """Decode and process synchronised messages. `alter` may inject faults, and its time is not counted."""
        start_s = time.perf_counter()
        frame = builder.decode(synced)
        decode_s = time.perf_counter() - start_s
        frame = alter(frame)
        result = self.process(frame)
        latency_ms = {"decode": 1e3 * decode_s, **result.latency_ms}
        return frame, replace(result, latency_ms=latency_ms | {"total": sum(latency_ms.values())})

    def warm_up(self, counts: Mapping[str, int]) -> None:
        """Load compiled code and build engines for so many sensors of each kind, before the first frame waits."""
        frame = probe_of_rig(counts)
        SensorChecks(self._rig_file).screen(frame)
        load_kernels(frame)
        has_optional_sensors = any(count and not SENSOR_KINDS[kind].is_primary for kind, count in counts.items())
        if has_optional_sensors and not isinstance(self.engine, OnnxEngine):  # the check at the start skips those
            reference = OnnxEngine(self.model, self.settings.cpu_threads)
            check_agreement(self.engine, reference, self._probe_inputs(frame))
        flat = estimate_ground(frame).flatten(frame)  # as a live frame is, whose lift table then follows the road
        inputs = self._probe_inputs(flat)
        outputs = self._run_network(inputs)
        if isinstance(self.engine, ReducingEngine) and ragged_names(inputs):
            self._plan_for_larger_scans(frame)
        if self.settings.detect:
            self._probe_task.decode(flat, outputs, _result(frame, sensors={}))
        if self.config.output.has_boxes:
            warm_up_scene()
        if self.output.has_boxes:
            warm_up_tracker()

    def _plan_for_larger_scans(self, probe: Frame) -> None:
        """Have the engine make its plans for the probe's rig, at every size of scan that the rig is likely to give."""
        for points in PLANNED_POINT_COUNTS:
            frame = probe_frame(len(probe.images), points, PLANNED_IMAGE_SIZE, len(probe.scans), len(probe.radars))
            self._run_network(self._probe_inputs(frame))

    def _run_network(self, inputs: Inputs) -> dict[str, NDArray]:
        if isinstance(self.engine, ReducingEngine):
            return self.engine.run_reduced(inputs, self.task.reductions())
        return self.engine.run(inputs)

    def _assess_sensors(self, frame: Frame, outputs: Mapping[str, NDArray], findings: Mapping[str, Finding]) -> Result:
        """Return a result that holds each sensor's health, and no prediction yet."""
        if frame.is_empty:
            return _result(frame, self.health.update(frame, [], findings))
        gates = self.task.gate_outputs(frame, outputs)
        sensors = self.health.update(frame, gates, findings)
        self.task.remember(self.health.nominal())
        return _result(frame, self.task.locate(frame, sensors), gates)

    def _survey(self, frame: Frame, ground: Ground, findings: Mapping[str, Finding]) -> Survey:
        has_outline = bool(self.settings.body_m)
        return survey_scans(frame, ground, findings, self.settings.clearance_m, has_outline, self._own_body)

    def _inputs(self, task: Task[Any], frame: Frame, findings: Mapping[str, Finding]) -> Inputs:
        """Return the network's inputs, with the limits that the findings put on the sensors' weights."""
        return {**task.inputs(frame), **self._limits.inputs(task.gate_slots(frame), findings)}

    def _probe_inputs(self, frame: Frame) -> Inputs:
        return self._inputs(self._probe_task, frame, findings={})


def _have_same_scans(screened: Frame, frame: Frame) -> bool:
    return all(screened.scans[topic] is scan for topic, scan in frame.scans.items())


def _result(frame: Frame, sensors: dict[str, SensorHealth], gates: Sequence[GateOutput] = ()) -> Result:
    """Return a frame's result, with no prediction yet."""
    return Result(frame.stamp_ns, frame.frame_id, detections=None, sensors=sensors, usable=frame.usable, gates=gates)


class _Stopwatch:
    """Times the stages of a frame, one after another."""

    def __init__(self) -> None:
        self.laps_ms: dict[str, float] = {}
        self._last_s = time.perf_counter()

    def lap(self, stage: str) -> None:
        """Add the time since the last lap to that stage's."""
        now_s = time.perf_counter()
        self.laps_ms[stage] = self.laps_ms.get(stage, 0.0) + 1e3 * (now_s - self._last_s)
        self._last_s = now_s
