"""Orthogonal random Fourier features: values to hypervectors whose cosine falls with their distance."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from hyperdum_ros.hdc.spec import KNOT_RANGE, KNOTS, GateSpec

CHANNEL_BANDWIDTH = 2.0  # standard deviations
PATCH_BANDWIDTH = 0.75  # root-mean-square whitened distances
FAULT_BANDWIDTH = 0.67  # typical faults' distances, where faults are shown
SHRINKAGE = 0.02  # keeps whitening from blowing up directions in which the training data hardly varied


def orthogonal_frequencies(inputs: int, dimensions: int, rng: Generator) -> NDArray:
    """(inputs, dimensions), in blocks of orthogonal columns.

    Their lengths give the kernel 1 / (1 + r²). Unlike a Gaussian, it still tells far from very far.
    """
    blocks = np.linalg.qr(rng.standard_normal((-(-dimensions // inputs), inputs, inputs)))[0]
    directions = np.concatenate(list(blocks), axis=1)[:, :dimensions] * rng.choice([-1, 1], dimensions)
    return directions * np.sqrt(2 * rng.chisquare(inputs, dimensions) * rng.exponential(size=dimensions))


def channel_hypervectors(standardised: NDArray, dimensions: int, seed: int) -> NDArray:
    """(...) single values to (..., dimensions): cos(x w + b). The paper's linear form gives only cosines of ±1."""
    rng = np.random.default_rng([seed, 1])
    frequencies = orthogonal_frequencies(1, dimensions, rng)[0] / CHANNEL_BANDWIDTH
    return np.cos(standardised[..., None] * frequencies + rng.uniform(0, 2 * np.pi, dimensions))


@dataclass(frozen=True)
class Projection:
    """Frozen at training, so that prototypes bundled at any later time add up."""

    mean: NDArray  # (C,) of whole-map averages
    deviation: NDArray  # (C,)
    gram: NDArray  # (KNOTS, KNOTS) dot products of the knots' channel hypervectors
    frequencies: NDArray  # (C, d) for patches, whitening included
    phases: NDArray  # (d,) for patches, centring included

    @classmethod
    def fit(
        cls,
        spec: GateSpec,
        channels: NDArray,
        patches: NDArray,
        faulty: NDArray | None = None,
        directions: NDArray | None = None,
        seed: int = 0,
    ) -> "Projection":
        """From (N, C) whole-map and (N, P, C) patch averages of clean features.

        (F, C) `faulty` patch averages, if given, show which directions matter: those are stretched after whitening.
        (C, K) `directions` that were learned to tell the two apart then count for as much again.
        """
        rng, patches = np.random.default_rng([seed, 0]), patches.reshape(-1, spec.channels)
        centre, metric = patches.mean(0), _whitening(patches)
        bandwidth = PATCH_BANDWIDTH * np.sqrt(2 * ((patches - centre) @ metric).var(0).sum() + 1e-6)
        if faulty is not None and len(faulty):
            faults = faulty - centre
            metrics = [metric @ _stretch(faults @ metric), *([] if directions is None else [directions])]
            metric = np.hstack([part / _typical_length(faults @ part) for part in metrics])
            bandwidth = FAULT_BANDWIDTH * _typical_length(faults @ metric)
        frequencies = metric @ orthogonal_frequencies(metric.shape[1], spec.patch_dimensions, rng) / bandwidth
        phases = (rng.uniform(0, 2 * np.pi, spec.patch_dimensions) - centre @ frequencies) % (2 * np.pi)
        parts = channels.mean(0), _deviation(channels), _gram(spec.channel_dimensions, seed), frequencies, phases
        return cls(*(part.astype(np.float32) for part in parts))

    def places(self, channels: NDArray) -> NDArray:
        """(..., C) averages as places among the knots."""
        return ((channels - self.mean) / self.deviation + KNOT_RANGE) * (KNOTS - 1) / (2 * KNOT_RANGE)

    def patch_hypervectors(self, pooled: NDArray) -> NDArray:
        """(..., C) to (..., d)."""
        return np.cos(pooled @ self.frequencies + self.phases)


@cache
def _gram(dimensions: int, seed: int) -> NDArray:
    knots = channel_hypervectors(np.linspace(-KNOT_RANGE, KNOT_RANGE, KNOTS), dimensions, seed)
    return knots @ knots.T / dimensions


def _deviation(values: NDArray) -> NDArray:
    """A channel that never fired must not turn its first flicker into an alarm."""
    deviation = values.std(0)
    return np.maximum(deviation, 0.05 * deviation.mean() + 1e-6)


def _whitening(values: NDArray) -> NDArray:
    scale = _deviation(values)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(values / scale, rowvar=False, bias=True)))
    return axes / np.sqrt(variances + SHRINKAGE) / scale[:, None]


def _stretch(whitened_faults: NDArray) -> NDArray:
    """Faults vary at least as clean features do, so every direction keeps a share for kinds that were not shown."""
    variances, axes = np.linalg.eigh(whitened_faults.T @ whitened_faults / len(whitened_faults))
    return axes * np.maximum(variances, 1) ** 0.75


def _typical_length(vectors: NDArray) -> float:
    return float(np.median(np.linalg.norm(vectors, axis=1))) + 1e-6
