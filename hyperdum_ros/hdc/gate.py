"""HyperDUM's uncertainty module and weighting, in PyTorch: the source of the ONNX gate, and the kernel's oracle."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from hyperdum_ros.hdc.projection import Projection
from hyperdum_ros.hdc.spec import HALF_TRUST_CELLS, KNOT_RANGE, KNOTS, SIMILARITY_FLOOR, GateSpec

LARGEST = 1e30  # anything beyond is taken for an overflow


class Pooled(NamedTuple):
    channels: Tensor  # (N, C) averages over the map
    patches: Tensor  # (N, P, C) averages over each patch
    trust: Tensor  # (N, P) from 0, for a patch with no support, towards 1


class Surprise(NamedTuple):
    """Minus the log similarity to the best context. The first three are in the order of a profile's levels."""

    sensor: Tensor  # (N, 1)
    channels: Tensor  # (N, C)
    patches: Tensor  # (N, P)
    context: Tensor  # (N, 1) index


class Gate(nn.Module):
    mean: Tensor
    deviation: Tensor
    frequencies: Tensor
    phases: Tensor

    def __init__(self, spec: GateSpec) -> None:
        super().__init__()
        self.spec = spec
        self.register_buffer("mean", torch.zeros(spec.channels))
        self.register_buffer("deviation", torch.ones(spec.channels))
        self.register_buffer("frequencies", torch.zeros(spec.channels, spec.patch_dimensions))
        self.register_buffer("phases", torch.zeros(spec.patch_dimensions))
        # How much each channel gives way to the sensor's, its own and a patch's uncertainty. Zero is weight 1.
        self.gains = nn.Parameter(torch.zeros(3, spec.channels))

    def adopt(self, projection: Projection) -> "Gate":
        for name, buffer in self.named_buffers():
            buffer.copy_(torch.from_numpy(getattr(projection, name)))
        return self

    def forward(
        self, features: Tensor, table: Tensor, prototypes: Tensor, levels: Tensor, support: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """(N, C, H, W) features to the weighted features and an (N, 3 + P) reading.

        Features must be zero wherever the (N, 1, H, W) `support` is. Those cells are no evidence, for or against.
        """
        weighted, reading = self.on_bands(self.bands(features), table, prototypes, levels, support)
        return weighted.reshape(features.shape), reading

    def bands(self, maps: Tensor) -> Tensor:
        """(N, C, H, W) as (N, C, patch rows, H / patch rows, W): the same memory."""
        (channels, height, width), rows = _sizes(maps), self.spec.patches[0]
        return maps.reshape(-1, channels, rows, height // rows, width)

    def on_bands(
        self, bands: Tensor, table: Tensor, prototypes: Tensor, levels: Tensor, support: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The exported form. With no reshape after the product, an engine can scale the features in place."""
        pooled = self.pool(bands, support)
        weights, reading = self.weigh(self.surprise(pooled, table, prototypes), pooled.trust, levels)
        (channels, rows, _, width), columns = _sizes(bands), self.spec.patches[1]
        spread = weights.reshape(-1, 1) * torch.ones(width // columns, device=weights.device)
        return bands * spread.reshape(-1, channels, rows, 1, width).to(bands.dtype), reading

    def pool(self, bands: Tensor, support: Tensor | None = None) -> Pooled:
        """One pass over the features serves both branches."""
        sums = self._patch_sums(bands)
        if support is None:
            patches = sums / (math.prod(_sizes(bands)[2:]) // self.spec.patches[1])
            return Pooled(patches.mean(2), patches.transpose(1, 2), torch.ones_like(sums[:, 0]))
        cells = self._patch_sums(self.bands(support))
        channels, patches = sums.sum(2) / cells.sum(2).clamp(min=1), sums / cells.clamp(min=1)
        return Pooled(channels, patches.transpose(1, 2), (cells / (cells + HALF_TRUST_CELLS))[:, 0])

    def _patch_sums(self, bands: Tensor) -> Tensor:
        (channels, *_, width), lines = _sizes(bands), bands.sum(3, dtype=torch.float32)
        return lines.reshape(-1, channels, self.spec.patch_count, width // self.spec.patches[1]).sum(3)

    def similarities(self, pooled: Pooled, table: Tensor, prototypes: Tensor) -> tuple[Tensor, Tensor]:
        """Cosines with each context's prototypes: (N, C, L) and (N, P, L). What is not finite resembles nothing."""
        place = ((pooled.channels - self.mean) / self.deviation + KNOT_RANGE) * ((KNOTS - 1) / (2 * KNOT_RANGE))
        inside = (place >= 0) & (place < KNOTS - 1)
        place = torch.where(inside, place, 0)
        knot = place.floor()
        index = knot.int() + torch.arange(0, self.spec.channels * KNOTS, KNOTS, dtype=torch.int32, device=knot.device)
        entries = table.reshape(self.spec.channels * KNOTS, -1)
        below, above = nn.functional.embedding(index, entries), nn.functional.embedding(index + 1, entries)
        channels = (below + (above - below) * (place - knot)[..., None]) * inside[..., None]

        finite = pooled.patches.abs().sum(2, keepdim=True) < LARGEST
        hypervectors = (torch.where(finite, pooled.patches, 0) @ self.frequencies + self.phases).cos()[:, :, None]
        dots = (prototypes @ hypervectors.transpose(2, 3))[..., 0]
        return channels, dots * finite / (hypervectors * hypervectors).sum(3).sqrt()

    def surprise(self, pooled: Pooled, table: Tensor, prototypes: Tensor) -> Surprise:
        channels, patches = (
            -similarity.clamp(SIMILARITY_FLOOR, 0.999).log()
            for similarity in self.similarities(pooled, table, prototypes)
        )
        context = channels.mean(1).argmin(1, keepdim=True)  # not by patches, which are tuned to faults
        channels, patches = channels.amin(2), patches.amin(2)
        sensor = channels.mean(1) + _average(patches, pooled.trust)
        return Surprise(sensor[:, None], channels, patches, context)

    def weigh(self, surprise: Surprise, trust: Tensor, levels: Tensor) -> tuple[Tensor, Tensor]:
        """(N, C, P) weights, which can only fall as uncertainty rises, and the reading."""
        sensor, channels, patches = (((surprise[i].log() - levels[i, 0]) * levels[i, 1]).sigmoid() for i in range(3))
        patches = sensor + trust * (patches - sensor)
        gains = torch.where(self.gains >= 0, self.gains, -self.gains)  # abs, but with a gradient at the start
        whole = gains[0] * sensor * sensor + gains[1] * channels * channels
        weights = (-whole[..., None] - gains[2, :, None] * (patches * patches)[:, None]).exp()
        weight = _average(weights.mean(1), trust)[:, None]
        return weights, torch.cat([sensor, weight, surprise.context.to(sensor.dtype), patches], 1)


def _average(values: Tensor, trust: Tensor) -> Tensor:
    """Over patches, by trust. With no trust anywhere, all count alike."""
    return (values * (trust + 1e-6)).sum(1) / (trust + 1e-6).sum(1)


def _sizes(tensor: Tensor) -> list[int]:
    """All but the first, as plain numbers: tracing would otherwise work them out again on every run."""
    return [int(size) for size in tensor.shape[1:]]
