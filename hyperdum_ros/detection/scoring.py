"""An object's scores: the chance that its box is a hit, times its calibrated ML or MAP class probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.detection.layout import CLASSES, HEAT, LOG_SPREAD
from hyperdum_ros.probability.calibration import sigmoid
from hyperdum_ros.probability.layers import Layer, LogitDensities

PEOPLE = ("pedestrian", "cyclist")  # hit by centre distance, and all else by overlap


def objectness_features(rows: NDArray, classes: Sequence[str]) -> NDArray:
    """(N, 6): a constant, the heat and the box's own spread; for vehicles, and then for people."""
    odds = np.exp(rows[:, CLASSES:] - rows[:, CLASSES:].max(1, keepdims=True))
    person = odds[:, np.isin(classes, PEOPLE)].sum(1, keepdims=True) / odds.sum(1, keepdims=True)
    features = np.column_stack([np.ones(len(rows)), rows[:, HEAT], rows[:, LOG_SPREAD].mean(1) + 2])
    return np.column_stack([features * (1 - person), features * person])


@dataclass(frozen=True)
class Scorer:
    layer: Layer
    smoothing: float
    densities: LogitDensities
    class_map: NDArray  # (2, M) knots from a class's score to how often that class was right
    objectness: NDArray  # (6,) logistic coefficients

    def class_probabilities(self, logits: NDArray) -> NDArray:
        """(N, K + 1), summing to 1. What no class earns goes to the last column: unknown."""
        earned = self.densities.earned_scores(logits, self.layer, self.smoothing)
        known = np.interp(earned, *self.class_map) * (earned > 0)
        known /= np.maximum(known.sum(1, keepdims=True), 1)
        return np.column_stack([known, np.maximum(1 - known.sum(1), 0)])

    def scores(self, rows: NDArray, classes: Sequence[str]) -> NDArray:
        real = sigmoid(objectness_features(rows, classes) @ self.objectness)
        return real[:, None] * self.class_probabilities(rows[:, CLASSES:])
