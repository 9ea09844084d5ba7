"""A sensor's uncertainty at given places: that of the patch in which each lies."""

import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.detection.strips import View
from hyperdum_ros.frame import DEGRADED_ABOVE
from hyperdum_ros.hdc.spec import sector_of


def sector_at(centres: NDArray, origin: NDArray, patches: NDArray, returns: NDArray | None = None) -> NDArray:
    """A lidar's or a radar's.

    With its `returns` by sector, NaN where it does not look: far from any return, and with no alarm about that.
    """
    (x, y, _), values = (centres - origin).T, patches.ravel()
    if returns is not None and returns.any():
        looks = (returns + np.roll(returns, 1) + np.roll(returns, -1) > 0) | (values > DEGRADED_ABOVE)
        values = np.where(looks, values, np.nan)
    return values[sector_of(x, y, len(values))]


def camera_at(centres: NDArray, view: View, patches: NDArray) -> NDArray:
    """NaN outside the camera's view."""
    across, down, _ = view.locate(centres)
    return np.where((across >= 0) & (across <= 1), in_strip(across, down, patches), np.nan)


def in_strip(across: NDArray, down: NDArray, patches: NDArray) -> NDArray:
    """For shares of the strip's width and height. Beyond its edges, the nearest patch's."""
    rows, columns = patches.shape
    return patches[np.clip(down * rows, 0, rows - 1).astype(int), np.clip(across * columns, 0, columns - 1).astype(int)]
