"""The head's map to one row for each object."""

import numba
import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.detection.layout import AXIS, HEADING, HEAT, LOG_SIZE, LOG_SPREAD, OFFSET, Layout, Z
from hyperdum_ros.errors import EngineError

MIN_HEAT_LOGIT = -3.0
MAX_CELLS = 6000  # about 600 objects
MAX_SIDE_M = 40.0
MIN_REACH_M = 0.45  # two centres nearer than this are one object, however small
VOTE_M = 0.6


def find_objects(head: NDArray, layout: Layout) -> NDArray:
    """(channels, H, W) to (objects, channels), hottest first. OFFSET then holds the centre itself."""
    heat = head[HEAT].ravel()
    cells = np.flatnonzero(~(heat <= MIN_HEAT_LOGIT))  # NaN included
    rows = head.reshape(len(head), -1)[:, cells].T.astype(float)
    if not np.isfinite(rows).all():
        raise EngineError("The network's output is not finite.")
    rows[:, OFFSET] += (np.stack(np.divmod(cells, head.shape[2]), 1) + 0.5) * layout.head_cell_m - layout.range_m
    rows = rows[np.argsort(-rows[:, HEAT], kind="stable")[:MAX_CELLS]]
    if not len(rows):
        return rows
    winner, vote = _cluster(boxes_of(rows))
    vote *= np.exp(np.minimum(rows[:, HEAT], 0)) ** 2
    winners, group = np.unique(winner, return_inverse=True)
    objects = np.stack([np.bincount(group, column * vote) for column in rows.T], 1) / np.bincount(group, vote)[:, None]
    objects[:, HEAT] = rows[winners, HEAT]
    return objects


def boxes_of(rows: NDArray) -> NDArray:
    """(N, 7) boxes."""
    yaw = np.arctan2(*rows[:, AXIS].T[::-1]) / 2
    backwards = (np.c_[np.cos(yaw), np.sin(yaw)] * rows[:, HEADING]).sum(1) < 0
    sizes = np.exp(np.clip(rows[:, LOG_SIZE], np.log(0.1), np.log(MAX_SIDE_M)))
    return np.c_[rows[:, OFFSET], rows[:, Z], sizes, yaw - backwards * np.copysign(np.pi, yaw)]


def is_own_body(boxes: NDArray) -> NDArray:
    """Nothing else can stand on the base frame's origin."""
    x, y, cos, sin = boxes[:, 0], boxes[:, 1], np.cos(boxes[:, 6]), np.sin(boxes[:, 6])
    return (np.abs(x * cos + y * sin) < boxes[:, 3] / 2) & (np.abs(y * cos - x * sin) < boxes[:, 4] / 2)


def covariances_of(rows: NDArray, yaw: NDArray) -> NDArray:
    """(N, 3) xx, xy and yy of the centres. A Laplace distribution of scale b has variance 2 b²."""
    along, across = 2 * np.exp(2 * np.clip(rows[:, LOG_SPREAD], -5, 3)).T
    cos, sin = np.cos(yaw), np.sin(yaw)
    return np.c_[along * cos**2 + across * sin**2, (along - across) * cos * sin, along * sin**2 + across * cos**2]


@numba.njit(cache=True, nogil=True)
def _cluster(boxes: NDArray) -> tuple[NDArray, NDArray]:
    """Each box joins the hottest one that holds its centre, and has a vote in its shape if the two nearly agree."""
    winner, vote = np.full(len(boxes), -1), np.zeros(len(boxes))
    for i in range(len(boxes)):
        if winner[i] >= 0:
            continue
        cos, sin = np.cos(boxes[i, 6]), np.sin(boxes[i, 6])
        along, across = max(boxes[i, 3] * 0.6, MIN_REACH_M), max(boxes[i, 4] * 0.6, MIN_REACH_M)
        for j in range(i, len(boxes)):
            dx, dy = boxes[j, 0] - boxes[i, 0], boxes[j, 1] - boxes[i, 1]
            if winner[j] < 0 and abs(dx * cos + dy * sin) < along and abs(dy * cos - dx * sin) < across:
                winner[j], vote[j] = i, np.exp(-(dx * dx + dy * dy) / VOTE_M**2)
    return winner, vote
