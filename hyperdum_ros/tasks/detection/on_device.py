"""The network's inputs and the head's candidates in PyTorch, for a GPU. No shape depends on a tensor's values."""

from collections.abc import Sequence
from itertools import groupby

import torch
from torch import Tensor
from torch.nn import functional

from hyperdum_ros.sensors.images import reduction
from hyperdum_ros.tasks.detection.layout import HEAT, Layout
from hyperdum_ros.tasks.detection.peaks import MIN_HEAT_LOGIT
from hyperdum_ros.tasks.detection.raster import (
    BEARING_AT_ORIGIN,
    BEARING_PER_M,
    CEILING_M,
    FIRST_SLICE_M,
    FLOOR_M,
    FULL_COUNT,
    SLICE_M,
    SLICES,
)

UNDER_ANY_HEIGHT_M = -1e3


def rasterise(points: Tensor, layout: Layout) -> Tensor:
    """Return the (RASTER_CHANNELS, cells, cells) raster of (N, 3) points, as the host makes it. Points may be NaN."""
    cells = layout.cells
    cell_count = cells**2
    position = (points[:, :2] + layout.range_m) * (1 / layout.cell_m)  # in cells
    z = points[:, 2]
    inside = ((position >= 0) & (position < cells)).all(1) & (z > FLOOR_M) & (z < CEILING_M)
    position = torch.where(inside[:, None], position, 0)
    z = torch.where(inside, z, 0)

    # Points outside add nothing, and are spread over all cells so that their atomics do not queue at one.
    own_cell = position[:, 0].long() * cells + position[:, 1].long()
    spread_cell = torch.arange(len(z), device=points.device) % cell_count
    cell = torch.where(inside, own_cell, spread_cell)

    slices = _occupied_slices(z, cell, inside, cell_count)
    sums = z.new_zeros(3, cell_count).index_add_(1, cell, torch.cat([inside.float()[None], position.frac().T]))
    count, offset_sums = sums.split([1, 2])
    density = (count / FULL_COUNT).clamp(max=1).sqrt()
    mean_offsets = 4 * offset_sums / count.clamp(min=1) - 2
    top, bottom = _top_and_bottom(z, cell, inside, cell_count)

    channels = torch.cat([slices, density, mean_offsets, top, bottom, _bearings(layout, points.device)])
    return (channels * (count > 0)).view(-1, cells, cells)


def _occupied_slices(z: Tensor, cell: Tensor, inside: Tensor, cell_count: int) -> Tensor:
    """Return a (SLICES, cell_count) map that is 1 where a height slice has a point."""
    level = ((z - FIRST_SLICE_M) * (1 / SLICE_M)).long().clamp(0, SLICES - 1)
    counts = z.new_zeros(SLICES * cell_count).index_add_(0, level * cell_count + cell, inside.float())
    return counts.clamp(max=1).view(SLICES, cell_count)


def _top_and_bottom(z: Tensor, cell: Tensor, inside: Tensor, cell_count: int) -> tuple[Tensor, Tensor]:
    """Return each cell's highest and lowest z, each (1, cell_count). One scatter finds the maxima of z and of -z."""
    signed = torch.where(inside, torch.stack([z, -z]), UNDER_ANY_HEIGHT_M)
    maxima = z.new_full((2, cell_count), UNDER_ANY_HEIGHT_M).scatter_reduce_(1, cell.expand(2, -1), signed, "amax")
    return maxima[:1], -maxima[1:]


def _bearings(layout: Layout, device: torch.device) -> Tensor:
    """Return the two bearing channels, as (2, cells * cells)."""
    steps = (torch.arange(layout.cells, device=device) + 0.5) * layout.cell_m - layout.range_m
    centres = torch.stack(torch.meshgrid(steps, steps, indexing="ij")).flatten(1)
    range_m = centres.square().sum(0).sqrt()
    return centres * (BEARING_AT_ORIGIN / (range_m + 1e-3) + BEARING_PER_M)


def candidate_cells(head: Tensor) -> tuple[Tensor, Tensor]:
    """Reduce a (1, channels, H, W) map to (1, H * W, channels + 2) rows, and count those that are in use.

    They come first, and are the host's `peaks.candidate_cells`. There is room for every cell, so none is ever lost.
    """
    channels = head[0].flatten(1)
    is_candidate = ~(channels[HEAT] <= MIN_HEAT_LOGIT)  # written so that NaN is kept
    counts = is_candidate.cumsum(0)
    # The nth candidate is the first cell at which the count reaches n. Rows that are not in use get the last cell.
    ranks = torch.arange(1, len(counts) + 1, device=head.device)
    cells = torch.searchsorted(counts, ranks).clamp(max=len(counts) - 1)
    indices = torch.stack([cells // head.shape[3], cells % head.shape[3]], 1)
    rows = torch.cat([channels.T.index_select(0, cells), indices.to(head.dtype)], 1)
    return rows[None], counts[-1]


def make_cylindrical_images(images: Sequence[Tensor], grids: Sequence[Tensor], layout: Layout) -> Tensor:
    """Return (cameras, height, width, 3) cylindrical images, as the host makes them. An empty image gives a black one.

    Neighbouring images of one size are sampled as a batch.
    """
    batches = []
    for shape, pairs in groupby(zip(images, grids, strict=True), lambda pair: pair[0].shape):
        batch_images, batch_grids = zip(*pairs, strict=True)
        if shape.numel():
            batches.append(_sample(batch_images, batch_grids, factor=reduction(shape[1], layout.strip_width)))
        else:
            batches.append(images[0].new_zeros((len(batch_images), layout.strip_height, layout.strip_width, 3)))
    return torch.cat(batches)


def _sample(images: Sequence[Tensor], grids: Sequence[Tensor], factor: int) -> Tensor:
    shrunk = torch.stack([_shrink(image, factor) for image in images]).permute(0, 3, 1, 2).float()
    sampled = functional.grid_sample(shrunk, torch.stack(list(grids)), padding_mode="border", align_corners=False)
    return sampled.permute(0, 2, 3, 1).round().to(torch.uint8, memory_format=torch.contiguous_format)


def _shrink(image: Tensor, factor: int) -> Tensor:
    if factor == 1:
        return image
    return functional.avg_pool2d(image.permute(2, 0, 1)[None].float(), factor)[0].permute(1, 2, 0)
