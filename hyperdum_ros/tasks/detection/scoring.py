"""An object's scores and covariance, from the head's row and the sensors' uncertainty at its place."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Self

import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.class_names import is_person
from hyperdum_ros.errors import InputError
from hyperdum_ros.frame import INSIDE_90
from hyperdum_ros.probability.calibration import fit_quantile, sigmoid, softmax
from hyperdum_ros.probability.classes import ClassLayer, ClassLayers
from hyperdum_ros.probability.layers import LogitDensities
from hyperdum_ros.runtime.model import arrays_of, from_arrays
from hyperdum_ros.runtime.shapes import Shapes
from hyperdum_ros.scene.track_scores import STORED_NAME as TRACK_SCORES
from hyperdum_ros.sensors.kinds import LIDAR, SENSOR_KINDS
from hyperdum_ros.tasks.detection.layout import CLASSES, HEAT, LOG_SIZE, LOG_SPREAD, OFFSET

# Classes fall into two groups. Any class that is not among the people is a vehicle.
GROUPS = ("vehicles", "people")
VEHICLE_GROUP, PERSON_GROUP = range(len(GROUPS))
FEATURES_PER_KIND = 2
FEATURES = 11 + FEATURES_PER_KIND * len(SENSOR_KINDS)  # the 11 are 8 of the box, and 3 more of the lidars
FIRST_FEATURES = 17  # as first stored, with lidar, camera and radar
RANGE_SCALE_M = 50  # at which the feature of a box's range is 1
MAX_LOG_WIDENING = 5  # either way
MIN_FITTING_SHARE = 0.05
SCORE_STEPS = np.linspace(0, 1, 101)
SCORER_SHAPES: Shapes = {
    "objectness": (FEATURES,),
    "widening": (FEATURES,),
    "score_maps": (len(GROUPS), len(SCORE_STEPS)),
}


def class_layer_shapes(classes: int) -> Shapes:
    """Return the shapes of the stored ML and MAP layers for so many classes."""
    return {
        "histograms": (classes, None),
        "ranges": (classes, 2),
        "gaussians": (classes, 2),
        "temperature": (),
        "smoothings": (2,),
        "ml_knots": (2, None),
        "map_knots": (2, None),
    }


def padded_calibration(arrays: dict[str, NDArray]) -> dict[str, NDArray]:
    """Return stored arrays with zero coefficients for the kinds of sensor that were added after they were written.

    The scores and covariances stay the same. An array of a size that was never stored is left to be refused.
    """
    earlier_shapes = [(size,) for size in range(FIRST_FEATURES, FEATURES, FEATURES_PER_KIND)]
    padded = dict(arrays)
    for name in ("objectness", "widening"):
        if name in arrays and arrays[name].shape in earlier_shapes:
            padded[name] = np.pad(arrays[name], (0, FEATURES - len(arrays[name])))
    return padded


def evidence_of(rows: NDArray, classes: Sequence[str], uncertainties: Mapping[str, Sequence[NDArray]]) -> NDArray:
    """Return the (N, FEATURES) features that tell how good each box is. The first is constant and the second is heat.

    `uncertainties` holds, by kind, each sensor's (N,) uncertainties at the boxes, NaN where it does not see one.
    """
    probabilities = softmax(rows[:, CLASSES:])
    heat = rows[:, HEAT]
    spread = rows[:, LOG_SPREAD].sum(1) / 2 + 2  # the mean log scale of the centre, shifted to be about 0
    ambiguity = 1 - probabilities.max(1)
    range_share = np.hypot(*rows[:, OFFSET].T) / RANGE_SCALE_M
    person = probabilities @ _group_membership(tuple(classes))[:-1, PERSON_GROUP]
    features = [np.ones(len(rows)), heat, spread, ambiguity, range_share, person, person * heat, person * spread]

    for kind in SENSOR_KINDS.values():
        lowest = np.full(len(rows), np.nan)
        for values in uncertainties.get(kind.name, ()):
            np.fmin(lowest, values, out=lowest)
        is_seen = lowest >= 0
        uncertainty = np.fmax(lowest, 0)
        if kind is LIDAR:  # a box rests mostly on the lidar, so its state also changes what heat and spread mean
            features += [uncertainty, uncertainty * heat, uncertainty * spread, ~is_seen, ~is_seen * heat]
        else:
            features += [is_seen, uncertainty]
    return np.array(features).T


@cache
def _group_membership(classes: tuple[str, ...]) -> NDArray:
    """Return a (K + 1, 2) matrix that is 1 where a column of the scores belongs to a group. `unknown` is in neither."""
    membership = np.zeros((len(classes) + 1, len(GROUPS)))
    for index, name in enumerate(classes):
        membership[index, PERSON_GROUP if is_person(name) else VEHICLE_GROUP] = 1
    return membership


def group_scores(scores: NDArray, classes: Sequence[str]) -> tuple[NDArray, NDArray]:
    """Return for (N, K + 1) scores the group that has more of them, 0 for vehicles and 1 for people, and its sum."""
    sums = scores @ _group_membership(tuple(classes))
    return sums.argmax(1), sums.max(1)


def fit_widening(evidence: NDArray, squared_errors: NDArray, firmness: float, prior: NDArray | None = None) -> NDArray:
    """Fit coefficients for the log of the factor on the covariances, so that their 90% ellipses hold 90% of labels.

    `firmness` is the strength of the regularisation towards `prior`. Boxes whose error is NaN are left out.
    """
    has_label = ~np.isnan(squared_errors)
    needed_log_factors = np.log(squared_errors[has_label] / INSIDE_90 + 1e-9)
    return fit_quantile(evidence[has_label], needed_log_factors, 0.9, firmness, prior)


def _among_classes_that_fit(probabilities: NDArray, rows: NDArray, limits_m: NDArray) -> NDArray:
    """Return (N, K + 1) probabilities without the classes for which a box is too long or too short.

    Their share goes to the other classes in proportion, or to `unknown` if those have next to none.
    """
    lengths_m = np.exp(rows[:, LOG_SIZE][:, :2].max(1, keepdims=True))
    fits = (lengths_m >= limits_m[:, 0]) & (lengths_m <= limits_m[:, 1])
    kept = np.c_[np.where(fits, probabilities[:, :-1], 0), probabilities[:, -1]]
    kept[:, -1] += np.maximum(MIN_FITTING_SHARE - kept.sum(1), 0)
    return kept / kept.sum(1, keepdims=True)


@dataclass(frozen=True)
class Scorer:
    """Calibrates the boxes' scores and covariances. Its arrays are stored under their fields' names."""

    layer: ClassLayer
    layers: ClassLayers | None  # None for an external model, which has its own scores
    objectness: NDArray  # (FEATURES,) logistic coefficients for the probability that a box is a hit
    widening: NDArray  # (FEATURES,) coefficients for the log of the factor on the head's own covariance
    # Each group's score at SCORE_STEPS, as recalibrated on a rig's labels. At first it is unchanged.
    score_maps: NDArray = field(default_factory=lambda: np.stack([SCORE_STEPS] * len(GROUPS)))
    track_scores: NDArray | None = None  # the tracker's coefficients; None if the model has none of its own
    class_lengths_m: NDArray | None = None  # (K, 2) the least and greatest length of each class's boxes, if known

    @classmethod
    def from_calibration(cls, arrays: Mapping[str, NDArray], layer: ClassLayer | None = None) -> Self:
        """Build it from a model's calibration. Without a class `layer`, it only maps the scores that it is given."""
        track_scores = arrays.get(TRACK_SCORES)
        if layer is None:
            return from_arrays(
                cls, arrays, layer="softmax", layers=None, track_scores=track_scores, class_lengths_m=None
            )
        layers = from_arrays(ClassLayers, arrays, densities=from_arrays(LogitDensities, arrays))
        lengths_m = arrays.get("class_lengths_m")
        if lengths_m is not None and lengths_m.shape != (len(layers.densities.histograms), 2):
            raise InputError("The model's class_lengths_m must have two numbers for each class. Copy it again.")
        return from_arrays(
            cls, arrays, layer=layer, layers=layers, track_scores=track_scores, class_lengths_m=lengths_m
        )

    def calibration(self) -> dict[str, NDArray]:
        """Return its arrays, as a model stores them."""
        if self.layers is None:
            return arrays_of(self)
        return arrays_of(self) | arrays_of(self.layers) | arrays_of(self.layers.densities)

    def scores(self, rows: NDArray, evidence: NDArray, classes: Sequence[str]) -> NDArray:
        """Return (N, K + 1) scores: the probability of a hit, times that of each class. The last is for `unknown`."""
        assert self.layers
        class_probabilities = self.layers.probabilities(rows[:, CLASSES:], self.layer)
        if self.class_lengths_m is not None:
            class_probabilities = _among_classes_that_fit(class_probabilities, rows, self.class_lengths_m)
        hit_probability = sigmoid(evidence @ self.objectness)
        return self.apply_score_maps(hit_probability[:, None] * class_probabilities, classes)

    def apply_score_maps(self, scores: NDArray, classes: Sequence[str]) -> NDArray:
        """Return (N, K + 1) scores, scaled so that the sum of each box's group follows that group's score map."""
        if (self.score_maps == SCORE_STEPS).all():
            return scores
        group, before = group_scores(scores, classes)
        after = np.choose(group, [np.interp(before, SCORE_STEPS, values) for values in self.score_maps])
        group_factor = np.where(before > 0, after / np.maximum(before, 1e-30), 1)

        # The other scores never rise, and fall as far as is needed to keep the box's total within 1.
        room = (1 - after) / np.maximum(scores.sum(1) - before, 1e-9)
        other_factor = np.minimum(np.minimum(group_factor, room), 1)
        is_in_group = _group_membership(tuple(classes)).T[group]
        return scores * np.where(is_in_group, group_factor[:, None], other_factor[:, None])

    def covariance_factors(self, evidence: NDArray) -> NDArray:
        """Return the (N,) factors on the head's own covariances."""
        return np.exp((evidence @ self.widening).clip(-MAX_LOG_WIDENING, MAX_LOG_WIDENING))
