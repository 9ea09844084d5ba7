"""The last stage: ML and MAP layers from the training frames, calibrated on frames that were kept out of training."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import torch
from numpy.typing import NDArray
from tqdm import tqdm

from hyperdum_ros.data.corruptions import CAMERA_FAULTS, LIDAR_FAULTS, random_fault
from hyperdum_ros.detection.boxes import footprint_iou
from hyperdum_ros.detection.layout import CLASSES, Layout
from hyperdum_ros.detection.peaks import boxes_of, find_objects
from hyperdum_ros.detection.scoring import PEOPLE, Scorer, objectness_features
from hyperdum_ros.detection.sources import Raster
from hyperdum_ros.detection.task import rig_table
from hyperdum_ros.learning.examples import OTHER, Example
from hyperdum_ros.learning.weighting_stage import GatedDetector
from hyperdum_ros.probability.calibration import fit_logistic, fit_monotone
from hyperdum_ros.probability.layers import Layer, LogitDensities

HIT_IOU, HIT_DISTANCE_M = 0.5, 1.0
MAX_FRAMES = 400  # for the histograms
NO_LABEL = -2
HEAT_AS_IT_IS = np.array([0, 1, 0, 0, 1, 0], float)  # the objectness when there is nothing to calibrate on
LAYERS: tuple[Layer, ...] = ("ml", "map")
SMOOTHINGS = (1e-2, 1e-3, 1e-4)


@dataclass(frozen=True)
class Outcomes:
    rows: NDArray  # (N, channels) objects that the network found
    hit: NDArray  # (N,) whether each box counts as right
    kind: NDArray  # (N,) the class of the label that it hit, OTHER, or NO_LABEL


def match(boxes: NDArray, example: Example, classes: Sequence[str]) -> NDArray:
    """For boxes in order of confidence, the class of the label that each hits. A label is hit once."""
    kinds, free = np.full(len(boxes), NO_LABEL), np.ones(len(example.boxes), bool)
    for index, box in enumerate(boxes):
        distances = np.hypot(*(example.boxes[:, :2] - box[:2]).T)
        for label in sorted(np.flatnonzero(free & (distances < box[3])), key=distances.__getitem__):
            kind = example.classes[label]
            by_distance = kind == OTHER or classes[kind] in PEOPLE
            if (
                distances[label] <= HIT_DISTANCE_M
                if by_distance
                else footprint_iou(box, example.boxes[label]) >= HIT_IOU
            ):
                kinds[index], free[label] = kind, False
                break
    return kinds


@torch.no_grad()
def outcomes(network: GatedDetector, examples: Sequence[Example], layout: Layout, title: str) -> Outcomes:
    device, found, kinds = network.detector.head.out.weight.device, [], []
    for example in tqdm(examples, title, unit="frame", mininterval=2):
        strips = [strip for strip, _ in example.strips] or [
            np.zeros((layout.strip_height, layout.strip_width, 3), np.uint8)
        ]
        table = rig_table(tuple(view for _, view in example.strips), layout)
        arrays = Raster(example.points, layout).on_host(), np.stack(strips), table
        raster, images, lift = (torch.tensor(array, device=device) for array in arrays)
        lidar, camera, _ = network.weighted(raster, images)
        found.append(find_objects(network.detector.head(lidar, camera, lift)[0].cpu().numpy(), layout))
        kinds.append(match(boxes_of(found[-1]), example, layout.classes))
    kind = np.concatenate(kinds)
    return Outcomes(np.concatenate(found), kind > OTHER, kind)


def calibrate(
    network: GatedDetector, trained: Sequence[Example], held_out: Sequence[Example], layout: Layout
) -> Scorer:
    rng = np.random.default_rng(0)
    faulty = [
        replace(example, points=random_fault(LIDAR_FAULTS, example.points, rng))
        if index % 2
        else replace(
            example, strips=[(random_fault(CAMERA_FAULTS, strip, rng), view) for strip, view in example.strips]
        )
        for index, example in enumerate(held_out[::2])
    ]
    seen = outcomes(network.eval(), trained[:: len(trained) // MAX_FRAMES + 1], layout, "class layers")
    unseen = outcomes(network, [*held_out, *faulty], layout, "calibration")
    densities = LogitDensities.fit(seen.rows[seen.hit, CLASSES:], seen.kind[seen.hit])
    objectness = fit_logistic(objectness_features(unseen.rows, layout.classes), unseen.hit, HEAT_AS_IT_IS)

    labelled = unseen.kind != NO_LABEL
    logits, truth = unseen.rows[labelled, CLASSES:], unseen.kind[labelled, None] == np.arange(len(layout.classes))

    def scorer(layer: Layer, smoothing: float) -> Scorer:
        scores = densities.earned_scores(logits, layer, smoothing)
        # One made-up pair at each end keeps the map sane on very little data.
        knots = fit_monotone(np.r_[0, scores.ravel(), 1], np.r_[0, truth.ravel(), 1])
        return Scorer(layer, smoothing, densities, knots, objectness)

    def brier(candidate: Scorer) -> float:
        return float(np.square(candidate.class_probabilities(logits)[:, :-1] - truth).sum())

    return min((scorer(*choice) for choice in product(LAYERS, SMOOTHINGS)), key=brier)
