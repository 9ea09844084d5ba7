"""Bundled hypervectors: what a sensor's features normally look like, in each context."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.hdc.projection import Projection
from hyperdum_ros.hdc.spec import KNOT_RANGE, KNOTS

CLEAN_QUANTILE = 0.995
TYPICAL_UNCERTAINTY = 0.05  # of the median clean frame; the alarm level reads 0.5


@dataclass(frozen=True)
class Profile:
    """Unnormalised sums, so that profiles add. L is the number of contexts.

    A channel's prototype is kept as its weights on the knots' hypervectors, which takes KNOTS numbers whatever d is.
    """

    channel_sums: NDArray  # (L, C, KNOTS)
    patch_sums: NDArray  # (L, P, d)
    counts: NDArray  # (L,)
    levels: NDArray = field(
        default_factory=lambda: np.array([[0, 1]] * 3, np.float32)
    )  # `alarm_level` of the sensor, a channel and a patch

    def __add__(self, other: "Profile") -> "Profile":
        return replace(
            self,
            channel_sums=self.channel_sums + other.channel_sums,
            patch_sums=self.patch_sums + other.patch_sums,
            counts=self.counts + other.counts,
        )

    def gate_inputs(self, gram: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """What the gate reads: (C, KNOTS, L) cosines of each knot with each channel prototype, (P, L, d) unit patch
        prototypes, and the levels.
        """
        dots = self.channel_sums @ gram
        lengths = np.sqrt(np.maximum((dots * self.channel_sums).sum(-1, keepdims=True) * np.diag(gram), 1e-12))
        units = self.patch_sums / np.maximum(np.linalg.norm(self.patch_sums, axis=-1, keepdims=True), 1e-6)
        table, prototypes = (dots / lengths).transpose(1, 2, 0), units.transpose(1, 0, 2)
        return np.ascontiguousarray(table, np.float32), np.ascontiguousarray(prototypes, np.float32), self.levels


def bundle(
    projection: Projection, channels: NDArray, patches: NDArray, trust: NDArray, contexts: NDArray, count: int
) -> Profile:
    """Sum (N, C) whole-map and (N, P, C) patch averages into `count` contexts. (N, P) `trust` weights each patch."""
    place = ((channels - projection.mean) / projection.deviation + KNOT_RANGE) * (KNOTS - 1) / (2 * KNOT_RANGE)
    place = np.clip(place, 0, KNOTS - 1.001)
    channel_sums = np.zeros((count, channels.shape[1], KNOTS), np.float32)
    for step, share in enumerate((1 - place % 1, place % 1)):
        np.add.at(channel_sums, (contexts[:, None], np.arange(channels.shape[1]), place.astype(int) + step), share)
    patch_sums = np.zeros((count, patches.shape[1], len(projection.phases)), np.float32)
    for context, pooled, weights in zip(contexts, patches, trust, strict=True):
        patch_sums[context] += weights[:, None] * projection.patch_hypervectors(pooled)
    return Profile(channel_sums, patch_sums, np.bincount(contexts, minlength=count).astype(np.float32))


def alarm_level(clean: NDArray, faulty: NDArray | None = None) -> tuple[float, float]:
    """Log alarm level and steepness, from surprises: uncertainty = sigmoid(steepness (log surprise - level)).

    The level lies above nearly all clean ones. Where the typical fault lies higher still, it moves halfway there,
    which leaves room for a rig that is stranger than any seen.
    """
    typical, high = np.log(np.quantile(clean, [0.5, CLEAN_QUANTILE]))
    if faulty is not None and len(faulty):
        high = max(high, (high + np.log(np.median(faulty))) / 2)
    gap = max(high - typical, 0.1)
    return typical + gap, np.log(1 / TYPICAL_UNCERTAINTY - 1) / gap
