"""Decide which detection belongs to which track, and which tracks end."""

import math
from typing import Any

import numba
import numpy as np
import scipy
from numpy.typing import NDArray

from hyperdum_ros.scene.motion_filter import MODES, X, Y, likelihood
from hyperdum_ros.scene.track_table import LENGTH, WIDTH, centre_covariance

NEW_OBJECTS_PER_M2 = 3e-4  # a detection that no track explains better than this starts a track
MAX_STEP_M = 15.0  # from a track's prediction to its detection
SIZE_DEVIATION = 0.35  # of the logarithm of a box's diagonal

MAX_UNSEEN_S = 5.0
MIN_MEAN_SCORE = 0.02
MAX_TRACKS = 1000
MIN_SEPARATION_M = 0.35  # two centres that are nearer than this are of one object, however small
MIN_VEHICLE_M = 2.5  # shorter objects may stand so close that their boxes overlap


def associate(tracks: NDArray, measurements: NDArray) -> NDArray:
    """Return for each track the index of its measurement, or -1, by the assignment that is the most likely."""
    gains = _log_likelihood_ratios(tracks, measurements)
    rows, columns = scipy.optimize.linear_sum_assignment(gains, maximize=True)
    matches = np.full(len(tracks), -1)
    matches[rows] = np.where(gains[rows, columns] > 0, columns, -1)
    return matches


@numba.njit(cache=True, nogil=True)
def _log_likelihood_ratios(tracks: NDArray, measurements: NDArray) -> NDArray:
    """Return (tracks, measurements) logs of how much likelier each pair is than a new object, and at least 0."""
    gains = np.zeros((len(tracks), len(measurements)))
    for i, track in enumerate(tracks):
        for j, measurement in enumerate(measurements):
            x = measurement.center[X]
            y = measurement.center[Y]
            if abs(x - track.mean[X]) > MAX_STEP_M or abs(y - track.mean[Y]) > MAX_STEP_M:
                continue
            covariance = centre_covariance(track, measurement)
            density = 0.0
            for mode in range(MODES):
                density_in_mode, _ = likelihood(track, mode, x, y, covariance)
                density += track.modes[mode] * density_in_mode
            # A confident track takes a confident detection before a faint one of either kind does.
            ratio = density * math.sqrt(track.score * measurement.score) / NEW_OBJECTS_PER_M2
            if ratio > 1:
                size_error = math.log(_diagonal_m(measurement) / _diagonal_m(track)) / SIZE_DEVIATION
                gains[i, j] = max(math.log(ratio) - size_error**2 / 2, 0)
    return gains


@numba.njit(cache=True, nogil=True)
def _diagonal_m(box: Any) -> float:
    return math.hypot(box.size[LENGTH], box.size[WIDTH])


def survivors(tracks: NDArray) -> NDArray:
    """Return the indices of the tracks that live on. If there are too many, those with the lowest scores end."""
    alive = np.flatnonzero(_are_alive(tracks))
    if len(alive) <= MAX_TRACKS:
        return alive
    return alive[np.argsort(-tracks["score"][alive], kind="stable")[:MAX_TRACKS]]


@numba.njit(cache=True, nogil=True)
def _are_alive(tracks: NDArray) -> NDArray:
    """Return a mask without the tracks that are long unseen, scored very low, or lie on a stronger one."""
    is_alive = np.empty(len(tracks), np.bool_)
    for i, track in enumerate(tracks):
        is_alive[i] = track.unseen_s <= MAX_UNSEEN_S and track.score >= MIN_MEAN_SCORE

    for other in tracks:
        cos = math.cos(other.yaw)
        sin = math.sin(other.yaw)
        reach_along_m = max(other.size[LENGTH] / 2, MIN_SEPARATION_M)
        reach_across_m = max(other.size[WIDTH] / 2, MIN_SEPARATION_M)
        for i, track in enumerate(tracks):
            dx = track.mean[X] - other.mean[X]
            dy = track.mean[Y] - other.mean[Y]
            if abs(cos * dx + sin * dy) > reach_along_m or abs(cos * dy - sin * dx) > reach_across_m:
                continue
            may_be_duplicate = track.unseen_s > 0 or track.size[LENGTH] > MIN_VEHICLE_M
            if may_be_duplicate and track.score * track.score_weight < other.score * other.score_weight:
                is_alive[i] = False
    return is_alive
