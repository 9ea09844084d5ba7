"""3D detection, as the pipeline sees it: inputs for the engine, and meaning for its outputs."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from operator import itemgetter
from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.frame import ASSUMED_ORIGIN, NO_POINTS, UNKNOWN, Detection, Frame, GateOutput, Result, SensorHealth
from hyperdum_ros.probability.classes import ClassLayer
from hyperdum_ros.runtime.engine import Reduction
from hyperdum_ros.runtime.model import Model
from hyperdum_ros.scene.ground import FlatFrame
from hyperdum_ros.sensors.kinds import CAMERA, LIDAR, RADAR, SENSOR_KINDS
from hyperdum_ros.settings import Settings
from hyperdum_ros.tasks.detection.boxes import CENTRE, SIZE, YAW
from hyperdum_ros.tasks.detection.coverage import Coverage
from hyperdum_ros.tasks.detection.cylindrical_images import CylindricalView, view_at_stamp
from hyperdum_ros.tasks.detection.history import ScanHistory
from hyperdum_ros.tasks.detection.inputs import CylindricalImages, Raster
from hyperdum_ros.tasks.detection.layout import HEAD_STRIDE, HISTORY, Layout
from hyperdum_ros.tasks.detection.lift import Lift, plan_lift
from hyperdum_ros.tasks.detection.peaks import boxes_of, covariances_of, find_objects, is_own_body
from hyperdum_ros.tasks.detection.places import camera_at, sector_at
from hyperdum_ros.tasks.detection.range_images import radar_range_image
from hyperdum_ros.tasks.detection.raster import cell_centres
from hyperdum_ros.tasks.detection.scoring import Scorer, evidence_of
from hyperdum_ros.tasks.task import GateSlot, Task

if TYPE_CHECKING:
    from hyperdum_ros.tasks.detection.config import DetectorConfig


@lru_cache(maxsize=16)
def rig_lift(views: tuple[CylindricalView | None, ...], layout: Layout) -> Lift:
    """Return the lift of the whole map."""
    centres = cell_centres((-layout.range_m, -layout.range_m), layout.cells // HEAD_STRIDE, layout.head_cell_m)
    return plan_lift(centres, views, layout)


@lru_cache(maxsize=16)
def rig_table(views: tuple[CylindricalView | None, ...], layout: Layout) -> NDArray:
    """Return the (1, 3, H, W) lift table of the whole map, on a level road."""
    table = rig_lift(views, layout).table()[None].copy()
    table.flags.writeable = False  # so that an engine uploads it only once
    return table


class DetectionTask(Task["DetectorConfig"]):
    """Runs our own detector on one drive."""

    def __init__(self, model: Model["DetectorConfig"], settings: Settings) -> None:
        super().__init__(model, settings)
        layer = self.config.class_layer if settings.class_layer == "auto" else cast(ClassLayer, settings.class_layer)
        self.layout = self.config.layout
        self.scorer = Scorer.from_calibration(model.calibration, layer)
        self.coverage = Coverage(model.usual_returns)
        self._history = ScanHistory(self.layout.history_s if settings.detect else 0)
        self._radar_returns: dict[str, NDArray] = {}  # each radar's latest targets, counted by sector

    def inputs(self, frame: Frame) -> dict[str, Raster | CylindricalImages | NDArray]:
        # Faults show in the beams as they were measured.
        measured = frame.measured if isinstance(frame, FlatFrame) else frame
        images = list(frame.images.values()) or [None]
        views = tuple(view_at_stamp(image) if image else None for image in images)
        inputs: dict[str, Raster | CylindricalImages | NDArray] = {
            LIDAR.feature_input: Raster(frame.points, self.layout),
            LIDAR.fault_input: self.coverage.range_images(measured),
            CAMERA.feature_input: CylindricalImages(images, self.layout),
            "table": self._table(frame, views),
        }
        if self.layout.history_s:
            inputs[HISTORY] = Raster(self._history.advance(frame), self.layout.coarse)
        if frame.radars:
            inputs[RADAR.feature_input] = Raster(frame.merged(RADAR.name), self.layout.coarse)
            inputs[RADAR.fault_input] = self._radar_range_images(measured)
        return inputs

    def reductions(self) -> Mapping[str, Reduction]:
        from hyperdum_ros.tasks.detection.on_device import candidate_cells  # a replay on the CPU has no PyTorch

        return {"head": candidate_cells}

    def gate_slots(self, frame: Frame) -> Iterator[GateSlot]:
        for kind, sensors in frame.kinds.items():
            for row, (topic, data) in enumerate(sensors.items()):
                if data is not None:
                    yield GateSlot(topic, SENSOR_KINDS[kind].gate, row)

    def gate_outputs(self, frame: Frame, outputs: Mapping[str, NDArray]) -> list[GateOutput]:
        gates = super().gate_outputs(frame, outputs)
        return [replace(gate, returns=self.coverage.latest.get(gate.topic)) for gate in gates]

    def remember(self, nominal: Collection[str]) -> None:
        self.coverage.learn(nominal)
        self._history.remember(nominal)

    def decode(self, frame: Frame, outputs: Mapping[str, NDArray], result: Result) -> Result:
        classes = self.layout.classes
        rows = find_objects(outputs["head"][0], self.layout)
        boxes = boxes_of(rows)
        centres = frame.ground.raised(boxes[:, CENTRE]) if isinstance(frame, FlatFrame) else boxes[:, CENTRE]
        uncertainties = {
            topic: self._uncertainty_at(centres, frame, topic, health) for topic, health in result.sensors.items()
        }
        evidence = evidence_of(rows, classes, _by_kind(uncertainties, frame))
        scores = self.scorer.scores(rows, evidence, classes)
        covariances = covariances_of(rows, boxes[:, YAW]) * self.scorer.covariance_factors(evidence)[:, None]
        detections = make_detections(boxes, scores, covariances, uncertainties, classes, self.min_score)
        return replace(result, detections=frame.published(detections))

    def _table(self, frame: Frame, views: tuple[CylindricalView | None, ...]) -> NDArray:
        """Return the (1, 3, H, W) lift table. The cameras still see the slope of a road that has been flattened."""
        if not (isinstance(frame, FlatFrame) and frame.has_scan and any(views)):
            return rig_table(views, self.layout)
        lift = rig_lift(views, self.layout)
        return lift.table(frame.ground.height_at(lift.centres))[None]

    def _radar_range_images(self, frame: Frame) -> NDArray:
        """Return the (radars, 1, ROWS, COLUMNS) range images, and remember each radar's counts by sector."""
        self._radar_returns = {}
        range_images = []
        for topic, targets in frame.radars.items():
            if targets is None:
                range_image, _ = radar_range_image(NO_POINTS, ASSUMED_ORIGIN)
            else:
                range_image, returns = radar_range_image(targets, frame.origin(topic))
                self._radar_returns[topic] = returns
            range_images.append(range_image)
        return np.stack(range_images)

    def _uncertainty_at(self, centres: NDArray, frame: Frame, topic: str, health: SensorHealth) -> NDArray:
        """Return one sensor's uncertainty at (N, 3) centres, which is NaN outside its view."""
        if health.patches is None:
            return np.ones(len(centres))
        if image := frame.images.get(topic):
            return camera_at(centres, view_at_stamp(image), health.patches)
        if topic not in frame.radars:
            return sector_at(centres, frame.origin(topic), health.patches, self.coverage.latest.get(topic))
        returns = self._radar_returns[topic]
        if not returns.any():  # nothing tells which way the radar looks
            return np.full(len(centres), np.nan)
        return sector_at(centres, frame.origin(topic), health.patches, returns)


def _by_kind(uncertainties: Mapping[str, NDArray], frame: Frame) -> dict[str, list[NDArray]]:
    """Group the uncertainties of the sensors that gave data by their kind."""
    return {
        kind: [uncertainties[topic] for topic, data in sensors.items() if data is not None and topic in uncertainties]
        for kind, sensors in frame.kinds.items()
    }


def make_detections(
    boxes: NDArray,
    scores: NDArray,
    covariances: NDArray,
    uncertainties: Mapping[str, NDArray],
    classes: Sequence[str],
    min_score: float,
) -> list[Detection]:
    """Return the boxes whose scores add up to `min_score` or more, best first, and without the ego vehicle.

    Args:
        boxes: (N, 7).
        scores: (N, K + 1), of the K `classes` and then of `unknown`.
        covariances: (N, 3) xx, xy and yy of the centres.
        uncertainties: By topic, each sensor's (N,) uncertainty at the boxes, NaN where it does not see one.
    """
    total = scores.sum(1)
    kept = np.flatnonzero((total >= min_score) & ~is_own_body(boxes))
    kept = kept[np.argsort(-total[kept], kind="stable")]
    uncertainty_by_box = np.reshape(list(uncertainties.values()), (len(uncertainties), len(boxes))).T
    columns = [array[kept].tolist() for array in (boxes, scores, covariances, uncertainty_by_box)]

    names = (*classes, UNKNOWN)
    detections = []
    for box, box_scores, covariance, box_uncertainties in zip(*columns, strict=True):
        best_first = sorted(zip(names, box_scores, strict=True), key=itemgetter(1), reverse=True)
        by_topic = zip(uncertainties, box_uncertainties, strict=True)
        detection = Detection(
            center=tuple(box[CENTRE]),
            size=tuple(box[SIZE]),
            yaw=box[YAW],
            scores=dict(best_first),
            covariance=tuple(covariance),
            uncertainty={topic: value for topic, value in by_topic if value >= 0},  # which NaN is not
        )
        detections.append(detection)
    return detections
