"""The head's map to one row for each object."""

import numba
import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.detection.boxes import gaps_m
from hyperdum_ros.detection.layout import AWAY, AXIS, HEADING, HEAT, LOG_SIZE, LOG_SPREAD, OFFSET, Layout, Z
from hyperdum_ros.errors import EngineError

MIN_HEAT_LOGIT = -2.3  # cooler cells make no box scored 0.05, and have next to no vote in one
MAX_CELLS = 6000  # about 600 objects
MAX_SIDE_M = 40.0
MIN_REACH_M = 0.45  # two centres nearer than this are one object, however small
VOTE_M = 0.6
BESIDE_SHARE = 0.25  # of a footprint


def find_objects(head: NDArray, layout: Layout) -> NDArray:
    """(channels, H, W) to (objects, channels), hottest first. OFFSET then holds the centre itself."""
    heat = head[HEAT].ravel()
    cells = np.flatnonzero(~(heat <= MIN_HEAT_LOGIT))  # NaN included
    rows = head.reshape(len(head), -1)[:, cells].T.astype(float)
    if not np.isfinite(rows).all():
        raise EngineError("The network's output is not finite.")
    rows[:, OFFSET] += (np.stack(np.divmod(cells, head.shape[2]), 1) + 0.5) * layout.head_cell_m - layout.range_m
    rows = rows[np.argsort(-rows[:, HEAT], kind="stable")[:MAX_CELLS]]
    return _merge(rows, boxes_of(rows))


def boxes_of(rows: NDArray) -> NDArray:
    """(N, 7) boxes."""
    yaw = np.arctan2(*rows[:, AXIS].T[::-1]) / 2
    outwards = rows[:, OFFSET] / (np.hypot(*rows[:, OFFSET].T)[:, None] + 1e-6)
    heading = rows[:, HEADING] + rows[:, AWAY, None] * outwards
    backwards = np.cos(yaw) * heading[:, 0] + np.sin(yaw) * heading[:, 1] < 0
    sizes = np.exp(np.clip(rows[:, LOG_SIZE], np.log(0.1), np.log(MAX_SIDE_M)))
    return np.column_stack([rows[:, OFFSET], rows[:, Z], sizes, yaw - backwards * np.copysign(np.pi, yaw)])


def is_own_body(boxes: NDArray) -> NDArray:
    """Nothing else can stand on the base frame's origin."""
    return gaps_m(np.zeros(2), boxes) < 0


def covariances_of(rows: NDArray, yaw: NDArray) -> NDArray:
    """(N, 3) xx, xy and yy of the centres. A Laplace distribution of scale b has variance 2 b²."""
    along, across = 2 * np.exp(2 * np.clip(rows[:, LOG_SPREAD], -5, 3)).T
    cos, sin = np.cos(yaw), np.sin(yaw)
    return np.column_stack(
        [along * cos**2 + across * sin**2, (along - across) * cos * sin, along * sin**2 + across * cos**2]
    )


@numba.njit(cache=True, nogil=True)
def _merge(rows: NDArray, boxes: NDArray) -> NDArray:
    """Each cell joins the hottest box that holds its centre, and has a vote in its shape if the two nearly agree."""
    objects, taken, count = np.zeros(rows.shape), np.zeros(len(rows), np.bool_), 0
    for i in range(len(rows)):
        if taken[i]:
            continue
        cos, sin, votes = np.cos(boxes[i, 6]), np.sin(boxes[i, 6]), 0.0
        along, across = max(boxes[i, 3] * 0.6, MIN_REACH_M), max(boxes[i, 4] * 0.6, MIN_REACH_M)
        for j in range(i, len(rows)):
            dx, dy = boxes[j, 0] - boxes[i, 0], boxes[j, 1] - boxes[i, 1]
            # A far smaller box that stands outside is a person beside a vehicle.
            reach = 0.75 if boxes[j, 3] * boxes[j, 4] < BESIDE_SHARE * boxes[i, 3] * boxes[i, 4] else 1.0
            if abs(dx * cos + dy * sin) < reach * along and abs(dy * cos - dx * sin) < reach * across and not taken[j]:
                vote = np.exp(2 * min(rows[j, HEAT], 0.0) - (dx * dx + dy * dy) / VOTE_M**2)
                taken[j], votes = True, votes + vote
                for channel in range(rows.shape[1]):
                    objects[count, channel] += vote * rows[j, channel]
        for channel in range(rows.shape[1]):
            objects[count, channel] /= votes
        objects[count, HEAT], count = rows[i, HEAT], count + 1
    return objects[:count]
