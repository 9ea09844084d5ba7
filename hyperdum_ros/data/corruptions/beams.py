"""The geometry that the faults of a lidar share. Points are (N, 3), or (N, 4) with intensities, from the lidar."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

INTENSITY = slice(3, None)  # the column, which may be absent
SKY_RANGE_M = 200.0
CELL_WIDTH_DEG = 4
CELL_HEIGHT_DEG = 2
LOWEST_SKY_DEG = -2  # a lower beam with no return has met something dark or near
FULL_CELL_PERCENTILE = 90


def ranges_of(points: NDArray) -> NDArray:
    """Return each point's distance, which is never zero."""
    return np.sqrt(np.einsum("nk,nk->n", points[:, :3], points[:, :3])) + np.float32(1e-6)


def azimuths_deg(points: NDArray) -> NDArray:
    return np.degrees(np.arctan2(points[:, 1], points[:, 0]))


def elevations_deg(points: NDArray) -> NDArray:
    return np.degrees(np.arcsin(np.clip(points[:, 2] / ranges_of(points), -1, 1)))


def with_ranges(points: NDArray, mask: NDArray, range_m: NDArray) -> NDArray:
    """Return a copy in which the points in the (N,) mask have moved along their beams to their (N,) ranges."""
    moved = points.copy()
    moved[mask, :3] *= (range_m[mask] / ranges_of(points[mask]))[:, None]
    return moved


def sky_beams(points: NDArray, rng: Generator) -> NDArray:
    """Return a far point on each beam that met nothing, since weather shows most in those.

    A scan does not list them. A lidar fires as often at every bearing in its view, so they are estimated as what each
    cell of bearing and elevation lacks of the fullest cells at that elevation.
    """
    columns = ((azimuths_deg(points) + 180) / CELL_WIDTH_DEG).astype(int)
    columns_in_view = np.flatnonzero(np.bincount(columns))
    elevation_deg = elevations_deg(points)
    is_high = elevation_deg >= LOWEST_SKY_DEG
    columns = columns[is_high]
    elevation_deg = elevation_deg[is_high]
    rows = ((elevation_deg - LOWEST_SKY_DEG) / CELL_HEIGHT_DEG).astype(int)

    beams = [points[:0]]
    for row in np.flatnonzero(np.bincount(rows)):
        in_row = np.flatnonzero(rows == row)
        counts = np.bincount(columns[in_row], minlength=columns_in_view[-1] + 1)[columns_in_view]
        lacking = np.maximum(int(np.percentile(counts, FULL_CELL_PERCENTILE)) - counts, 0)
        cells = np.repeat(columns_in_view, lacking)
        azimuth = np.radians((cells + rng.random(len(cells))) * CELL_WIDTH_DEG - 180)
        elevation = np.radians(rng.choice(elevation_deg[in_row], len(cells)))
        added = np.zeros((len(cells), points.shape[1]), points.dtype)
        added[:, 0] = SKY_RANGE_M * np.cos(elevation) * np.cos(azimuth)
        added[:, 1] = SKY_RANGE_M * np.cos(elevation) * np.sin(azimuth)
        added[:, 2] = SKY_RANGE_M * np.sin(elevation)
        beams.append(added)
    return np.concatenate(beams)
