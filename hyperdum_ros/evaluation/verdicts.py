"""Published boxes against labels."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.detection.boxes import gaps_m
from hyperdum_ros.detection.matching import JUDGED_WITHIN_M, OTHER, class_of, groups_of, match, squared_errors
from hyperdum_ros.detection.scoring import group_scores
from hyperdum_ros.frame import UNKNOWN, Detection, Labels

BESIDE_M = 1.5  # from a vehicle's side to a person's centre


class Boxes(NamedTuple):
    boxes: NDArray  # (N, 7)
    scores: NDArray  # (N, K + 1)
    covariances: NDArray  # (N, 3)

    @classmethod
    def of(cls, detections: Sequence[Detection], classes: Sequence[str]) -> "Boxes":
        scores = [[box.scores[name] for name in (*classes, UNKNOWN)] for box in detections]
        return cls(
            np.reshape([box.box for box in detections], (-1, 7)),
            np.reshape(scores, (-1, len(classes) + 1)),
            np.reshape([box.covariance for box in detections], (-1, 3)),
        )


class Verdicts(NamedTuple):
    """For each box that is judged."""

    group: NDArray  # 0 for a vehicle, and 1 for a person
    score: NDArray  # of that group
    hit: NDArray  # 1 or 0
    squared_error: NDArray  # of its centre, by its covariance; NaN if no label is near
    range_m: NDArray  # its label's, or else its own
    flipped: NDArray  # whether it is a hit that faces the other way


class Sought(NamedTuple):
    """For each label that should be found."""

    group: NDArray
    range_m: NDArray
    azimuth: NDArray
    score: NDArray  # of the box of its group that is near it, whatever their overlap; 0 if none is
    beside: NDArray  # whether it is a person close to a vehicle


Table = TypeVar("Table", Verdicts, Sought)


def judge(
    found: Boxes, labels: Labels, classes: Sequence[str], half_view: float = np.pi, reach_m: float = JUDGED_WITHIN_M
) -> tuple[Verdicts, Sought]:
    """Within the labelled view. A hit counts if its label does, and a false box by its own place."""
    (group, score), boxes = group_scores(found.scores, classes), found.boxes
    wanted = groups_of(np.array([class_of(name, classes) for name in labels.names], int), classes)
    hit, error, truth = np.zeros(len(boxes)), np.zeros(len(boxes)), boxes.copy()
    nearest = np.zeros(len(wanted))
    for index in (0, 1):
        own, theirs = np.flatnonzero((group == index) & (score > 0)), np.flatnonzero(wanted == index)
        own, sought = own[np.argsort(-score[own], kind="stable")], (labels.boxes[theirs], wanted[theirs])
        strict, loose = match(boxes[own], *sought), match(boxes[own], *sought, loosely=True)
        hit[own], truth[own[strict >= 0]] = strict >= 0, sought[0][strict[strict >= 0]]
        nearest[theirs[loose[loose >= 0]]] = score[own[loose >= 0]]
        error[own] = squared_errors(boxes[own], found.covariances[own], *sought)

    def placed(boxes: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        range_m, azimuth = np.hypot(boxes[:, 0], boxes[:, 1]), np.arctan2(boxes[:, 1], boxes[:, 0])
        return range_m, azimuth, (range_m <= reach_m) & (np.abs(azimuth) <= half_view)

    (range_m, _, judged), (label_m, azimuth, counts) = placed(truth), placed(labels.boxes)
    flipped = np.cos(truth[:, 6] - boxes[:, 6]) < 0
    beside = (wanted == 1) & (gaps_m(labels.boxes[:, :2], labels.boxes[wanted == 0]).min(1, initial=np.inf) < BESIDE_M)
    return (
        Verdicts(*(part[judged & (score > 0)] for part in (group, score, hit, error, range_m, flipped))),
        Sought(*(part[counts & (wanted != OTHER)] for part in (wanted, label_m, azimuth, nearest, beside))),
    )


def verdicts_of(
    detections: Sequence[Detection], labels: Labels, classes: Sequence[str], half_view: float = np.pi
) -> Verdicts:
    return judge(Boxes.of(detections, classes), labels, classes, half_view)[0]


def pooled(tables: Iterable[Table]) -> Table:
    first, *rest = tables
    return type(first)(*map(np.concatenate, zip(first, *rest, strict=True)))
