"""The last stage: fit the class layers on the training frames, and the scores and covariances on held-out frames."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self, get_args

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hyperdum_ros.frame import NO_POINTS
from hyperdum_ros.hdc.spec import sector_map
from hyperdum_ros.learning.training import process_group
from hyperdum_ros.learning.training.calibration_trials import (
    CalibrationTrial,
    calibration_trials,
    pasted_trials,
    sequence_trials,
)
from hyperdum_ros.learning.training.examples import Example, RadarCloud, evenly_spaced
from hyperdum_ros.learning.training.retention import MIN_LABELS
from hyperdum_ros.learning.training.stages import TrainingRun
from hyperdum_ros.learning.training.track_calibration import DetectedFrame, fit_track_scores
from hyperdum_ros.learning.training.weighting_stage import GatedDetector
from hyperdum_ros.probability.calibration import fit_logistic
from hyperdum_ros.probability.classes import ClassLayers, Labelled, brier_score
from hyperdum_ros.probability.layers import Layer, LogitDensities
from hyperdum_ros.scene.track_scores import coefficients_of
from hyperdum_ros.sensors.kinds import CAMERA, LIDAR, RADAR
from hyperdum_ros.settings import Settings
from hyperdum_ros.tasks.detection.cylindrical_images import blank_cylindrical_image
from hyperdum_ros.tasks.detection.inputs import Raster
from hyperdum_ros.tasks.detection.layout import CLASSES, HISTORY, Layout
from hyperdum_ros.tasks.detection.matching import OTHER, groups_of, match, squared_errors
from hyperdum_ros.tasks.detection.peaks import MAX_SIDE_M, boxes_of, covariances_of, find_objects, is_own_body
from hyperdum_ros.tasks.detection.places import camera_at, sector_at
from hyperdum_ros.tasks.detection.range_images import SECTORS, make_range_image, radar_range_image
from hyperdum_ros.tasks.detection.scoring import FEATURES, Scorer, evidence_of, fit_widening
from hyperdum_ros.tasks.detection.task import make_detections, rig_lift

MAX_FRAMES = 400  # of the training frames, and as many of the held-out ones
EDGE_M = 1.2  # the rim of the map, where objects are cut off
NO_MATCH = -1
UNCALIBRATED_OBJECTNESS = np.eye(FEATURES)[1]  # the weights that take the heat as it is
LENGTH_MARGINS = (0.5, 1.4)  # on the lengths between which nearly all labels of a class lie
PRIOR_STRENGTH = 5.0  # it is high because each object is seen in several trials


class FoundBoxes(NamedTuple):
    """The N boxes that the network found in one frame."""

    rows: NDArray  # (N, channels) of the head's output
    boxes: NDArray  # (N, 7)
    evidence: NDArray  # (N, FEATURES)
    lidar_patches: NDArray  # the lidar's uncertainty by sector


@dataclass(frozen=True)
class MatchedBoxes:
    """The N boxes that the network found, each with the label that it matches."""

    rows: NDArray  # (N, channels) of the head's output
    evidence: NDArray  # (N, FEATURES)
    true_class: NDArray  # (N,) its label's class, which is one past the last for no class; or NO_MATCH
    squared_error: NDArray  # (N,) the squared Mahalanobis error of its centre, by the head's own covariance

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        names = [field.name for field in fields(cls)]
        return cls(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in names})

    @property
    def is_matched(self) -> NDArray:
        return self.true_class != NO_MATCH

    @property
    def labelled_logits(self) -> Labelled:
        """The class logits and the true classes of the boxes that match a label."""
        return self.rows[self.is_matched, CLASSES:], self.true_class[self.is_matched]

    def without_classes(self, classes: Sequence[int]) -> Self:
        """Leave out the boxes to which the network gives one of those classes, whether they match a label or not."""
        is_kept = ~np.isin(self.rows[:, CLASSES:].argmax(1), classes)
        return type(self)(**{field.name: getattr(self, field.name)[is_kept] for field in fields(self)})


def calibrate(network: GatedDetector, run: TrainingRun, parent: Scorer | None) -> Scorer:
    """Fit the scores. The run's kept classes take their calibration from the `parent`."""
    recipe = run.recipe
    held_out = run.held_out
    kept = run.kept_classes
    network.eval()
    real = [example for example in run.training if not example.is_simulated]
    training_trials = [CalibrationTrial(example) for example in evenly_spaced(real, MAX_FRAMES)]
    training_trials += pasted_trials(real, run.objects, recipe.layout)
    held_out_trials = calibration_trials(evenly_spaced(held_out, MAX_FRAMES))
    training_boxes = _detect_and_match(network, training_trials, recipe.layout, "class layers")
    held_out_boxes = _detect_and_match(network, held_out_trials, recipe.layout, "calibration")

    # Pasted objects teach the class layers the rare classes. They would distort how often a box is real.
    pasted = pasted_trials(held_out, run.held_out_objects, recipe.layout)
    pasted_boxes = [_detect_and_match(network, pasted, recipe.layout, "pasted objects")] if pasted else []
    logits, labels = MatchedBoxes.concatenate([held_out_boxes, *pasted_boxes]).labelled_logits

    densities = LogitDensities.fit(*training_boxes.labelled_logits, recipe.bins)
    if parent and parent.layers:
        densities = densities.with_classes_of(parent.layers.densities, kept)
    layers = ClassLayers.calibrate(densities, (logits, labels), recipe.smoothing)
    best_layer = min(get_args(Layer), key=lambda layer: brier_score(layers.probabilities(logits, layer), labels))

    # Too few objects of a kept class are labelled to tell which of its boxes are false.
    boxes = held_out_boxes.without_classes(list(kept))
    # What the held-out frames do not show, such as how far to trust a person's box, stays as in the parent.
    prior_objectness = parent.objectness if parent else UNCALIBRATED_OBJECTNESS
    prior_widening = parent.widening if parent else None
    objectness = fit_logistic(boxes.evidence, boxes.is_matched, prior_objectness, PRIOR_STRENGTH)
    widening = fit_widening(boxes.evidence, boxes.squared_error, PRIOR_STRENGTH, prior_widening)
    scorer = Scorer(best_layer, layers, objectness, widening, class_lengths_m=_class_lengths_m(run, parent))

    # Where classes are kept, their unlabelled objects would count as false tracks, so the parent's calibration stays.
    sequences = [] if kept else sequence_trials(held_out, MAX_FRAMES)
    detected = (_detect_sequence(network, trials, recipe.layout, scorer) for trials in sequences)
    prior_track_scores = coefficients_of(parent.calibration() if parent else {})
    return replace(scorer, track_scores=fit_track_scores(detected, recipe.layout, prior_track_scores))


def _class_lengths_m(run: TrainingRun, parent: Scorer | None) -> NDArray:
    """Return the (K, 2) least and greatest length that a box of each class may have. A rare class may have any."""
    real = [example for example in run.training if not example.is_simulated]
    limits_m = []
    for index, name in enumerate(run.recipe.layout.classes):
        sizes_m = [size for example in real for size in example.boxes[example.classes == index, 3:6]]
        sizes_m += [cutout.size for cutout in run.objects if cutout.label == name]
        lengths_m = [max(size[:2]) for size in sizes_m]
        has_enough = len(lengths_m) >= MIN_LABELS
        limits_m.append(np.quantile(lengths_m, [0.01, 0.99]) * LENGTH_MARGINS if has_enough else [0, MAX_SIDE_M])
    if parent and parent.class_lengths_m is not None:
        for index, parent_index in run.kept_classes.items():
            limits_m[index] = parent.class_lengths_m[parent_index]
    return np.array(limits_m, float)


def whole_batch(
    example: Example, usual: NDArray | None, layout: Layout
) -> tuple[dict[str, Tensor], dict[str, NDArray]]:
    """Return one frame's whole map in the form of a batch of crops, and its (SECTORS,) returns by kind of sensor.

    `usual` holds the lidar's usual returns by sector, if they are known.
    """
    radar = example.radar or RadarCloud(NO_POINTS, example.origin)
    lidar_image, lidar_returns = make_range_image(example.measured_points, example.origin, usual)
    radar_image, radar_returns = radar_range_image(radar.targets, radar.origin)
    images = [camera.pixels for camera in example.cameras] or [blank_cylindrical_image(layout)]
    lift = rig_lift(tuple(camera.view for camera in example.cameras), layout)
    arrays = {
        LIDAR.feature_input: Raster(example.points, layout).on_host(),
        RADAR.feature_input: Raster(radar.targets, layout.coarse).on_host(),
        LIDAR.fault_input: lidar_image[None],
        RADAR.fault_input: radar_image[None],
        "sectors": sector_map(layout.coarse.cells, SECTORS)[None],
        CAMERA.feature_input: np.stack(images),
        "table": lift.table(example.ground.height_at(lift.centres))[None],
        HISTORY: Raster(example.history, layout.coarse).on_host(),
    }
    batch = {name: torch.tensor(array) for name, array in arrays.items()}
    return batch, {LIDAR.name: lidar_returns, RADAR.name: radar_returns}


@torch.no_grad()
def _detect(network: GatedDetector, trial: CalibrationTrial, layout: Layout) -> FoundBoxes:
    batch, returns = whole_batch(trial.example, trial.usual_returns, layout)
    output, readings = network({name: tensor.to(network.device) for name, tensor in batch.items()})
    rows = find_objects(output[0].numpy(force=True), layout)
    boxes = boxes_of(rows)
    is_scored = (np.hypot(*boxes[:, :2].T) < layout.range_m - EDGE_M) & ~is_own_body(boxes)
    rows = rows[is_scored]
    boxes = boxes[is_scored]

    patches = _patch_uncertainties(network, readings)
    uncertainties = _uncertainties_at(trial.example.ground.raised(boxes[:, :3]), trial.example, patches, returns)
    return FoundBoxes(rows, boxes, evidence_of(rows, layout.classes, uncertainties), patches[LIDAR.name][0])


def _detect_and_match(
    network: GatedDetector, trials: Iterable[CalibrationTrial], layout: Layout, title: str
) -> MatchedBoxes:
    parts = []
    for trial in process_group.frame_progress(trials, title):
        rows, boxes, evidence, _ = _detect(network, trial, layout)
        parts.append(_match_to_labels(rows, boxes, evidence, trial.example, layout))
    return MatchedBoxes.concatenate(parts)


def _detect_sequence(
    network: GatedDetector, trials: Sequence[CalibrationTrial], layout: Layout, scorer: Scorer
) -> list[DetectedFrame]:
    """Return each frame with the detections that the pipeline would give its tracker."""
    frames = []
    for trial in process_group.frame_progress(trials, "track scores"):
        rows, boxes, evidence, lidar_patches = _detect(network, trial, layout)
        scores = scorer.scores(rows, evidence, layout.classes)
        covariances = covariances_of(rows, boxes[:, 6]) * scorer.covariance_factors(evidence)[:, None]
        detections = make_detections(boxes, scores, covariances, {}, layout.classes, Settings.min_score)
        frames.append(DetectedFrame(trial, detections, lidar_patches))
    return frames


def _patch_uncertainties(network: GatedDetector, readings: Mapping[str, Tensor]) -> dict[str, list[NDArray]]:
    """Return, by kind, each sensor's uncertainty in each of its patches."""
    return {
        kind: [network.gate_of(kind).spec.patches_of(reading) for reading in of_kind.numpy(force=True)]
        for kind, of_kind in readings.items()
    }


def _uncertainties_at(
    centres: NDArray, example: Example, patches: Mapping[str, Sequence[NDArray]], returns: Mapping[str, NDArray]
) -> dict[str, list[NDArray]]:
    """Return, by kind, each sensor's (N,) uncertainties at the (N, 3) centres. Missing sensors are left out."""
    origins = {}
    if len(example.points):
        origins[LIDAR.name] = example.origin
    if example.radar:
        origins[RADAR.name] = example.radar.origin
    uncertainties = {
        kind: [sector_at(centres, origin, patches[kind][0], returns[kind])] for kind, origin in origins.items()
    }
    # A frame with no camera still has a reading, of its blank image.
    cameras = zip(example.cameras, patches[CAMERA.name], strict=False)
    uncertainties[CAMERA.name] = [camera_at(centres, camera.view, camera_patches) for camera, camera_patches in cameras]
    return uncertainties


def _match_to_labels(
    rows: NDArray, boxes: NDArray, evidence: NDArray, example: Example, layout: Layout
) -> MatchedBoxes:
    groups = groups_of(example.classes, layout.classes)
    label_classes = np.where(example.classes == OTHER, len(layout.classes), example.classes)
    matched_label = match(boxes, example.boxes, groups)
    nearby_label = match(boxes, example.boxes, groups, loosely=True)
    return MatchedBoxes(
        rows=rows,
        evidence=evidence,
        true_class=np.append(label_classes, NO_MATCH)[matched_label],  # a box with no label has the index -1
        squared_error=squared_errors(boxes, covariances_of(rows, boxes[:, 6]), example.boxes, nearby_label),
    )
