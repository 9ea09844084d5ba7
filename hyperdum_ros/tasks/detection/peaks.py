"""Decoding the head's map into objects. An object is a row with the head's channels, as `layout` lists them."""

import numba
import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.errors import EngineError
from hyperdum_ros.tasks.detection.boxes import BOX_COLUMNS, LENGTH, WIDTH, YAW, X, Y, Z, gaps_m
from hyperdum_ros.tasks.detection.layout import AWAY, AXIS, HEADING, HEAT, LOG_SIZE, LOG_SPREAD, OFFSET, Layout
from hyperdum_ros.tasks.detection.layout import Z as HEAD_Z

MIN_HEAT_LOGIT = -2.3  # cells under this make no box scored 0.05, and have next to no vote in one
MAX_CELLS = 6000  # about 600 objects
MIN_SIDE_M = 0.1
MAX_SIDE_M = 40.0
LOG_SPREAD_LIMITS = (-5, 3)

REACH_SHARE = 0.6  # of a box's length and width: how far from its centre other cells' centres merge with it
MIN_REACH_M = 0.45  # two centres nearer than this are one object, however small
VOTE_M = 0.6  # the distance between centres at which a cell's vote falls to 1 / e
SMALL_BOX_SHARE = 0.25  # of a box's footprint, under which another box is far smaller
SMALL_BOX_REACH = 0.75  # the factor on the reach for such a box

# Numba takes no global slices, so these are the first channels of the slices.
_OFFSET = OFFSET.start
_LOG_SIZE = LOG_SIZE.start
_AXIS = AXIS.start
_HEADING = HEADING.start


def find_objects(head: NDArray, layout: Layout) -> NDArray:
    """Return the (objects, channels) rows of the head's output, by falling heat. OFFSET then holds the centre.

    `head` is the (channels, H, W) map, or its `candidate_cells` if an engine has picked those on its device.
    """
    candidates = candidate_cells(head) if head.ndim == 3 else head
    rows = candidates[:, :-2].astype(float, order="C")
    if not np.isfinite(rows).all():
        raise EngineError("The network's output is not finite.")

    cell_indices = candidates[:, -2:].astype(float)
    rows[:, OFFSET] += (cell_indices + 0.5) * layout.head_cell_m - layout.range_m

    by_heat = np.argsort(-rows[:, HEAT], kind="stable")
    rows = rows.take(by_heat[:MAX_CELLS], 0)
    boxes = boxes_of(rows)
    by_x = np.argsort(boxes[:, X])
    return _merge_cells(rows, boxes, by_x, boxes[by_x, X], boxes[by_x, Y])


def candidate_cells(head: NDArray) -> NDArray:
    """Return a row for each cell of a (channels, H, W) map that may be an object: its channels, and its two indices."""
    cells = np.flatnonzero(~(head[HEAT] <= MIN_HEAT_LOGIT))  # written so that NaN is kept, and then refused
    channels = head.reshape(len(head), -1).take(cells, 1)
    return np.vstack([channels, *np.divmod(cells, head.shape[2])]).T


@numba.njit(cache=True, nogil=True)
def boxes_of(rows: NDArray) -> NDArray:
    """Return the (N, 7) boxes of objects' rows."""
    boxes = np.empty((len(rows), BOX_COLUMNS))
    for i in range(len(rows)):
        x = rows[i, _OFFSET]
        y = rows[i, _OFFSET + 1]
        boxes[i, X] = x
        boxes[i, Y] = y
        boxes[i, Z] = rows[i, HEAD_Z]
        for axis in range(3):
            boxes[i, LENGTH + axis] = min(max(np.exp(rows[i, _LOG_SIZE + axis]), MIN_SIDE_M), MAX_SIDE_M)

        # The axis gives the yaw up to half a turn, and the heading says which end is the front.
        yaw = np.arctan2(rows[i, _AXIS + 1], rows[i, _AXIS]) / 2
        away_per_m = rows[i, AWAY] / (np.sqrt(x * x + y * y) + 1e-6)
        heading_x = rows[i, _HEADING] + away_per_m * x
        heading_y = rows[i, _HEADING + 1] + away_per_m * y
        front_log_odds = np.cos(yaw) * heading_x + np.sin(yaw) * heading_y
        boxes[i, YAW] = yaw - np.copysign(np.pi, yaw) if front_log_odds < 0 else yaw
    return boxes


def is_own_body(boxes: NDArray) -> NDArray:
    """Tell which of (N, 7) boxes are the ego vehicle, since nothing else can stand on the base frame's origin."""
    return gaps_m(np.zeros(2), boxes) < 0


def covariances_of(rows: NDArray, yaw: NDArray) -> NDArray:
    """Return the (N, 3) xx, xy and yy of the objects' centres. A Laplace distribution of scale b has variance 2 b²."""
    variance_along, variance_across = 2 * np.exp(2 * rows[:, LOG_SPREAD].clip(*LOG_SPREAD_LIMITS)).T
    mean = (variance_along + variance_across) / 2
    half_difference = (variance_along - variance_across) / 2
    excess_along_x = half_difference * np.cos(2 * yaw)
    return np.array([mean + excess_along_x, half_difference * np.sin(2 * yaw), mean - excess_along_x]).T


@numba.njit(cache=True, nogil=True)
def _merge_cells(rows: NDArray, boxes: NDArray, by_x: NDArray, xs: NDArray, ys: NDArray) -> NDArray:
    """Merge cells, which come by falling heat, into objects. This is non-maximum suppression with box voting.

    Each cell joins the first box that contains its centre, and has a vote in that one's shape if the two nearly agree.
    `by_x` orders the cells along x, and `xs` and `ys` are their centres in that order.
    """
    objects = np.zeros(rows.shape)
    count = 0
    is_merged = np.zeros(len(rows), np.bool_)
    for i in range(len(rows)):
        if is_merged[i]:
            continue
        cos = np.cos(boxes[i, YAW])
        sin = np.sin(boxes[i, YAW])
        along_m = max(boxes[i, LENGTH] * REACH_SHARE, MIN_REACH_M)
        across_m = max(boxes[i, WIDTH] * REACH_SHARE, MIN_REACH_M)
        total_vote = 0.0
        radius_m = np.sqrt(along_m * along_m + across_m * across_m)
        for position in range(np.searchsorted(xs, boxes[i, X] - radius_m), len(xs)):
            dx = xs[position] - boxes[i, X]
            if dx > radius_m:
                break
            dy = ys[position] - boxes[i, Y]
            squared_distance = dx * dx + dy * dy
            if squared_distance > radius_m * radius_m:
                continue
            j = by_x[position]
            # A far smaller box that stands outside is a person beside a vehicle.
            is_small = boxes[j, LENGTH] * boxes[j, WIDTH] < SMALL_BOX_SHARE * boxes[i, LENGTH] * boxes[i, WIDTH]
            reach = SMALL_BOX_REACH if is_small else 1.0
            is_inside = abs(dx * cos + dy * sin) < reach * along_m and abs(dy * cos - dx * sin) < reach * across_m
            if is_inside and not is_merged[j]:
                is_merged[j] = True
                vote = np.exp(2 * min(rows[j, HEAT], 0.0) - squared_distance / VOTE_M**2)
                total_vote += vote
                for channel in range(rows.shape[1]):
                    objects[count, channel] += vote * rows[j, channel]
        for channel in range(rows.shape[1]):
            objects[count, channel] /= total_vote
        objects[count, HEAT] = rows[i, HEAT]
        count += 1
    return objects[:count]
