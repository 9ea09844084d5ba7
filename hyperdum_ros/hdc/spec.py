"""The sizes and constants that the PyTorch, ONNX and Triton forms of the gate share.

A gate compares a sensor's features with prototypes of nominal features, in two branches. The channel branch looks up
each channel's average in a table of similarities, which is sampled at evenly spaced knots. The patch branch projects
each patch's averages to a hypervector. Both give a surprise, which is minus the log similarity to the best prototype.

Shapes in this package use N samples, C channels, P patches, L prototypes and D dimensions of a hypervector.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

KNOTS = 256  # in a channel's similarity table
KNOT_RANGE = 12.0  # standard deviations to each side; a value beyond them resembles no prototype
SIMILARITY_FLOOR = 0.02  # about the cross-talk of random hypervectors, so a lower similarity means nothing
MIN_SURPRISE = 3e-4  # that of a perfect match, so that rounding errors stay small in its logarithm
PATCH_POWER = 8  # of the power mean over patches: one bad patch counts nearly in full, and several count for more
MIN_WEIGHT = 1e-6  # by which it is safe to divide
RADIAL_TILES = 16  # along each side of a map whose patches are sectors

# The columns of a gate's reading, which has one row for each sample.
UNCERTAINTY = 0  # of the whole sensor
WEIGHT = 1  # the mean weight of its features
CONTEXT = 2  # the index of the nearest prototype
# From here on come the P patches' uncertainties, row by row. The last C columns hold each channel's position in the
# similarity table, from 0 to 1, so that the sample can be bundled later.
PATCHES = 3

# The rows of a profile's (3, 2) alarm levels and of a gate's (3, C) gains.
SENSOR_ROW = 0
CHANNEL_ROW = 1
PATCH_ROW = 2


class GatePlace(NamedTuple):
    """Where one gate is attached to a model."""

    sensor: str
    address: str  # of the module or tensor that the gate follows, such as "neck[1]"


@dataclass(frozen=True)
class GateSpec:
    """The sizes of one gate."""

    channels: int
    patches: tuple[int, int] = (2, 2)  # rows and columns
    channel_dimensions: int = 10_000
    patch_dimensions: int = 10_000
    radial: bool = False  # whether the patches are sectors around the map's centre; the gate then needs fault features

    @property
    def patch_count(self) -> int:
        rows, columns = self.patches
        return rows * columns

    @property
    def tiles(self) -> tuple[int, int]:
        """The rows and columns of tiles, within each of which the weight is constant. They must divide the features."""
        return (RADIAL_TILES, RADIAL_TILES) if self.radial else self.patches

    @property
    def regions(self) -> NDArray:
        """The index of each tile's patch, row by row."""
        if self.radial:
            return sector_map(RADIAL_TILES, self.patch_count).ravel()
        return np.arange(self.patch_count)

    def patches_of(self, reading: NDArray) -> NDArray:
        """Return the (rows, columns) patch uncertainties in one sample's reading."""
        return reading[PATCHES : PATCHES + self.patch_count].reshape(self.patches)


def places_of(reading: NDArray, channels: int) -> NDArray:
    """Return the (C,) knot positions of the channels' averages in one sample's reading."""
    return reading[-channels:] * (KNOTS - 1)


def mean_weight_at(gains: Any, uncertainty: float) -> Any:
    """Return the mean weight that `Gate.weigh` gives if the sensor, its channels and its patches have that uncertainty.

    The (3, C) gains must not be negative. They may be NumPy's or PyTorch's.
    """
    penalties = gains[SENSOR_ROW] + gains[CHANNEL_ROW] * uncertainty + gains[PATCH_ROW]
    return (math.e ** (-penalties * uncertainty**2)).mean()


def limit_factors(mean_weights: Any, limits: Any) -> Any:
    """Return the factors, of at most 1, that bring mean weights down to their limits. It suits NumPy and PyTorch."""
    return limits / mean_weights.clip(min=limits)


def sector_of(x: NDArray, y: NDArray, count: int) -> NDArray:
    """Return which of `count` sectors each point is in. They start at -x, and turn from x towards y."""
    turns = np.arctan2(y, x) / (2 * np.pi) + 0.5
    return (turns * count).astype(int) % count


def sector_map(side: int, count: int) -> NDArray:
    """Return the (side, side) sectors of the cells of a square map, whose row index runs along x."""
    from_centre = np.arange(side) - (side - 1) / 2
    return sector_of(from_centre[:, None], from_centre, count)
