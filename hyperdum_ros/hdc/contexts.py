"""Contexts found by clustering, for frames that come with no names."""

import numpy as np
import scipy
from numpy.typing import NDArray

from hyperdum_ros.hdc.projection import Projection

APART = 0.3  # one minus the mean similarity between two groups of frames, from which they are two contexts


def similarities(projection: Projection, patches: NDArray) -> NDArray:
    """(N, N) for (N, P, C) patches: the cosines of the frames, each as the bundle of its patches' hypervectors."""
    bundles = np.stack([projection.patch_hypervectors(frame).sum(0) for frame in patches])
    bundles /= np.linalg.norm(bundles, axis=1, keepdims=True)
    return bundles @ bundles.T


def cluster(similarity: NDArray, fewest: int) -> NDArray:
    """Each frame's context, counted from 0 in order of appearance. A group of under `fewest` joins its nearest."""
    distances = scipy.spatial.distance.squareform(np.maximum(1 - similarity, 0), checks=False)
    groups = scipy.cluster.hierarchy.fcluster(scipy.cluster.hierarchy.linkage(distances, "average"), APART, "distance")
    large = [group for group in dict.fromkeys(groups) if np.sum(groups == group) >= fewest]
    if not large:
        return np.zeros(len(groups), int)
    nearest = np.argmax([similarity[:, groups == group].mean(1) for group in large], axis=0)
    return np.array(
        [large.index(group) if group in large else near for group, near in zip(groups, nearest, strict=True)]
    )
