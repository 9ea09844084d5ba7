"""Published boxes against labels."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.detection.matching import JUDGED_WITHIN_M, class_of, groups_of, match, squared_errors
from hyperdum_ros.detection.scoring import group_scores
from hyperdum_ros.frame import UNKNOWN, Detection, Labels


class Verdicts(NamedTuple):
    """For each box that is judged."""

    group: NDArray  # 0 for a vehicle, and 1 for a person
    score: NDArray  # of that group
    hit: NDArray  # 1 or 0
    squared_error: NDArray  # of its centre, by its covariance; NaN if no label is near


def verdicts_of(detections: Sequence[Detection], labels: Labels, classes: Sequence[str]) -> Verdicts:
    scores = np.reshape(
        [[box.scores[name] for name in (*classes, UNKNOWN)] for box in detections], (-1, len(classes) + 1)
    )
    boxes, covariances = (
        np.reshape([d.box for d in detections], (-1, 7)),
        np.reshape([d.covariance for d in detections], (-1, 3)),
    )
    (group, score), hit, error = group_scores(scores, classes), np.zeros(len(boxes)), np.zeros(len(boxes))
    wanted = groups_of(np.array([class_of(name, classes) for name in labels.names], int), classes)
    for index in (0, 1):
        own, theirs = np.flatnonzero(group == index), wanted == index
        own = own[np.argsort(-score[own], kind="stable")]
        hit[own] = match(boxes[own], labels.boxes[theirs], wanted[theirs]) >= 0
        error[own] = squared_errors(boxes[own], covariances[own], labels.boxes[theirs], wanted[theirs])
    judged = (np.hypot(*boxes[:, :2].T) <= JUDGED_WITHIN_M) & (score > 0)
    return Verdicts(group[judged], score[judged], hit[judged], error[judged])


def pooled(verdicts: Iterable[Verdicts]) -> Verdicts:
    return Verdicts(*map(np.concatenate, zip(*verdicts, strict=True)))
