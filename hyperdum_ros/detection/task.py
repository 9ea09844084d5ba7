"""3D detection, as the pipeline sees it: inputs for the engine, and meaning for its outputs."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.detection.layout import HEAD_STRIDE, Layout
from hyperdum_ros.detection.lift import lift_table
from hyperdum_ros.detection.peaks import boxes_of, covariances_of, find_objects, is_own_body
from hyperdum_ros.detection.raster import cell_centres
from hyperdum_ros.detection.scoring import Scorer
from hyperdum_ros.detection.sources import Raster, Strips
from hyperdum_ros.detection.strips import View, view_at_stamp
from hyperdum_ros.frame import UNKNOWN, Detection, Frame, SensorHealth


@lru_cache(maxsize=16)
def rig_table(views: tuple[View | None, ...], layout: Layout) -> NDArray:
    """The (1, 2, H, W) lift table of the whole map."""
    centres = cell_centres((-layout.range_m, -layout.range_m), layout.cells // HEAD_STRIDE, layout.head_cell_m)
    table = lift_table(centres, views, layout)[None].copy()
    table.flags.writeable = False
    return table


class DetectionTask:
    def __init__(self, layout: Layout, scorer: Scorer, min_score: float) -> None:
        self.layout, self.scorer, self.min_score = layout, scorer, min_score

    def inputs(self, frame: Frame) -> dict[str, Raster | Strips | NDArray]:
        images = list(frame.images.values()) or [None]
        table = rig_table(tuple(view_at_stamp(image) if image else None for image in images), self.layout)
        return {"raster": Raster(frame.points, self.layout), "strips": Strips(images, self.layout), "table": table}

    def readings(self, frame: Frame, outputs: dict[str, NDArray]) -> dict[str, tuple[str, NDArray] | None]:
        """For each sensor, its gate and its row of that gate's reading. Lidars are merged, and share one."""
        lidar, cameras = outputs["lidar_reading"][0], outputs["camera_reading"]
        return {topic: None if scan is None else ("lidar_gate", lidar) for topic, scan in frame.scans.items()} | {
            topic: ("camera_gate", cameras[slot]) if image else None
            for slot, (topic, image) in enumerate(frame.images.items())
        }

    def decode(self, frame: Frame, outputs: dict[str, NDArray], sensors: dict[str, SensorHealth]) -> list[Detection]:
        rows = find_objects(outputs["head"][0], self.layout)
        scores = self.scorer.scores(rows, self.layout.classes)
        boxes, total = boxes_of(rows), scores.sum(1)
        kept = np.flatnonzero((total >= self.min_score) & ~is_own_body(boxes))
        kept = kept[np.argsort(-total[kept], kind="stable")]
        rows, boxes, scores, names = rows[kept], boxes[kept], scores[kept], (*self.layout.classes, UNKNOWN)
        local = {
            topic: self._uncertainty_at(boxes[:, :3], frame, topic, health).tolist()
            for topic, health in sensors.items()
        }
        columns = boxes.tolist(), scores.tolist(), covariances_of(rows, boxes[:, 6]).tolist()
        return [
            Detection(
                tuple(box[:3]),
                tuple(box[3:6]),
                box[6],
                dict(sorted(zip(names, chances, strict=True), key=lambda pair: -pair[1])),
                tuple(covariance),
                {topic: values[index] for topic, values in local.items() if values[index] >= 0},
            )
            for index, (box, chances, covariance) in enumerate(zip(*columns, strict=True))
        ]

    def _uncertainty_at(self, centres: NDArray, frame: Frame, topic: str, health: SensorHealth) -> NDArray:
        """That of the patch in which each centre lies; -1 outside a camera's view."""
        if health.patches is None:
            return np.ones(len(centres))
        if image := frame.images.get(topic):
            across, down, _ = view_at_stamp(image).locate(centres)
            seen = (across >= 0) & (across <= 1)
        else:
            (down, across), seen = centres[:, :2].T / (2 * self.layout.range_m) + 0.5, np.ones(len(centres), bool)
        row, column = (
            np.clip(share * size, 0, size - 1).astype(int)
            for share, size in zip((down, across), health.patches.shape, strict=True)
        )
        return np.where(seen, health.patches[row, column], -1)
