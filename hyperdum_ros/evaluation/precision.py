"""Average precision, and how far chance could have moved it."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.evaluation.verdicts import Sought, Verdicts, pooled

LEAST_PRECISION = 0.1  # under which a hit earns nothing
STRETCHES, RESAMPLES = 8, 1000
Judged = tuple[Verdicts, Sought]  # one frame's


def average_precision(
    frames: Sequence[Judged], group: int = 0, counts: NDArray | None = None, ranges_m: tuple[float, float] = (0, np.inf)
) -> NDArray:
    """All-point, in percent; NaN with no label. (R, frames) `counts` of each frame give (R,) values."""
    counts = np.ones(len(frames)) if counts is None else counts

    def chosen(table: Verdicts | Sought) -> NDArray:
        return (table.group == group) & (table.range_m >= ranges_m[0]) & (table.range_m < ranges_m[1])

    boxes = pooled(verdicts for verdicts, _ in frames)
    frame = np.repeat(np.arange(len(frames)), [len(verdicts.hit) for verdicts, _ in frames])
    order = np.lexsort((boxes.hit, -boxes.score))  # a tie is no help
    order = order[chosen(boxes)[order]]
    times = counts[..., frame[order]]
    hits = times * boxes.hit[order]
    precision = hits.cumsum(-1) / np.maximum(times.cumsum(-1), 1)
    envelope = np.maximum.accumulate(precision[..., ::-1], -1)[..., ::-1]
    wanted = counts @ [chosen(sought).sum() for _, sought in frames]
    return 100 * (envelope * hits * (envelope >= LEAST_PRECISION)).sum(-1) / np.where(wanted, wanted, np.nan)


def resampled(places: NDArray, seed: int) -> NDArray:
    """(1 + RESAMPLES, frames) counts, for frames at `places` from 0 to 1 along a drive. The first row is all ones.

    Whole stretches are drawn, since neighbouring frames are near copies; and one fewer than there are, or so few would
    understate the variance. One seed gives two runs the same draws.
    """
    draws = np.random.default_rng(seed).multinomial(STRETCHES - 1, [1 / STRETCHES] * STRETCHES, RESAMPLES)
    return np.r_[np.ones((1, STRETCHES)), draws][:, np.minimum(places * STRETCHES, STRETCHES - 1).astype(int)]


def interval(values: NDArray) -> tuple[float, float, float]:
    """The measured value, and its 95% interval, from values in the order of `resampled`."""
    low, high = np.nanquantile(values[1:], [0.025, 0.975]) if np.isfinite(values[0]) else (np.nan, np.nan)
    return float(values[0]), float(low), float(high)
