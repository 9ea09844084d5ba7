"""Find the bearings in which the blind ring hides a step up or down, such as the edge of a loading dock.

The road's surface bends to the level beyond such a step, so heights above that surface do not show it.
"""

import cv2
import numba
import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.scene.beams import BINS, COLUMNS, NO_KEY, Beams, index_of, min_height_m

STEP_M = 0.25
GRADE_BASE_BINS = 8  # over which the grade of the nearest road is measured
MIN_COLUMNS = 7  # a reflection from the bonnet also ends under the road, but in fewer


def find_hidden_steps(beams: Beams, is_obstacle: NDArray, near_plane: NDArray) -> NDArray:
    """Return the (COLUMNS,) mask of the bearings whose nearest road is not on the level of `Ground.near_plane`."""
    is_past_step = _check_columns(beams, is_obstacle, near_plane)
    wrapped = np.concatenate([is_past_step[-MIN_COLUMNS:], is_past_step, is_past_step[:MIN_COLUMNS]])
    in_long_runs = cv2.morphologyEx(wrapped.view(np.uint8)[None], cv2.MORPH_OPEN, np.ones((1, MIN_COLUMNS), np.uint8))
    return in_long_runs[0, MIN_COLUMNS:-MIN_COLUMNS].view(bool)


@numba.njit(cache=True, nogil=True)
def _check_columns(beams: Beams, is_obstacle: NDArray, near_plane: NDArray) -> NDArray:
    is_past_step = np.empty(COLUMNS, np.bool_)
    for column in range(COLUMNS):
        is_past_step[column] = _starts_past_a_step(beams, is_obstacle, column, near_plane)
    return is_past_step


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _starts_past_a_step(beams: Beams, is_obstacle: NDArray, column: int, near_plane: NDArray) -> bool:
    """Tell whether a column's nearest road is off the vehicle's plane, and its grade does not lead back to that."""
    first_bin = -1
    first_range_m = 0.0
    first_offset_m = 0.0
    for bin_ in range(BINS):
        if beams.lowest[column, bin_] == NO_KEY:
            continue
        i = index_of(beams.lowest[column, bin_])
        range_m = np.float64(beams.ranges_m[i])
        x, y, height_m = beams.points[i]
        if height_m > min_height_m(beams.ranges_m[i]):
            if is_obstacle[i] and first_bin < 0:
                return False
            continue
        z_m = beams.origin[2] + beams.slopes[i] * range_m
        offset_m = z_m - near_plane[0] * x - near_plane[1] * y - near_plane[2]
        if first_bin < 0:
            if abs(offset_m) <= STEP_M:
                return False
            first_bin = bin_
            first_range_m = range_m
            first_offset_m = offset_m
        elif bin_ >= first_bin + GRADE_BASE_BINS:
            grade = (offset_m - first_offset_m) / (range_m - first_range_m)
            offset_at_lidar_m = first_offset_m - grade * first_range_m
            return bool(offset_at_lidar_m * np.sign(first_offset_m) > STEP_M)
    return first_bin >= 0
