"""The gate as fused Triton kernels: pool, project, judge, and scale in place.

The features are read twice and written once. No hypervector reaches memory, and the host never waits.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from hyperdum_ros.hdc import spec
from hyperdum_ros.hdc.gate import LARGEST, Gate

KNOTS, KNOT_RANGE = tl.constexpr(spec.KNOTS), tl.constexpr(spec.KNOT_RANGE)
FLOOR, HALF_TRUST = tl.constexpr(spec.SIMILARITY_FLOOR), tl.constexpr(spec.HALF_TRUST_CELLS)
FIRST_PATCH, OVERFLOW = tl.constexpr(spec.PATCHES), tl.constexpr(LARGEST)
SLICE = tl.constexpr(64)  # of a patch hypervector, for one program
TILE_ELEMENTS = 4096


@triton.jit
def _tile(
    top: tl.tensor, left: tl.tensor,
    H: tl.constexpr, W: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, TH: tl.constexpr, TW: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:  # fmt: skip
    """Offsets and mask of one tile of this program's patch. Program 0 counts maps, and program 1 patches."""
    y, x = top + tl.arange(0, TH)[:, None], left + tl.arange(0, TW)[None, :]
    patch = tl.program_id(1)
    corner = (
        tl.program_id(0).to(tl.int64) * (H * W) + patch // COLUMNS * (H // ROWS * W) + patch % COLUMNS * (W // COLUMNS)
    )
    return corner + y * W + x, (y < H // ROWS) & (x < W // COLUMNS)


@triton.jit
def pool(
    maps: tl.tensor, sums: tl.tensor,
    H: tl.constexpr, W: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, TH: tl.constexpr, TW: tl.constexpr,
) -> None:  # fmt: skip
    total = tl.zeros((TH, TW), tl.float32)
    for top in range(0, H // ROWS, TH):
        for left in range(0, W // COLUMNS, TW):
            offsets, inside = _tile(top, left, H, W, ROWS, COLUMNS, TH, TW)
            total += tl.load(maps + offsets, inside, 0.0).to(tl.float32)
    tl.store(sums + tl.program_id(0) * (ROWS * COLUMNS) + tl.program_id(1), tl.sum(total))


@triton.jit
def scale(
    maps: tl.tensor, weights: tl.tensor,
    H: tl.constexpr, W: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, TH: tl.constexpr, TW: tl.constexpr,
) -> None:  # fmt: skip
    weight = tl.load(weights + tl.program_id(0) * (ROWS * COLUMNS) + tl.program_id(1))
    for top in range(0, H // ROWS, TH):
        for left in range(0, W // COLUMNS, TW):
            offsets, inside = _tile(top, left, H, W, ROWS, COLUMNS, TH, TW)
            tl.store(maps + offsets, tl.load(maps + offsets, inside).to(tl.float32) * weight, inside)


@triton.jit
def _cells(support_sums: tl.tensor, patch: tl.tensor, P: tl.constexpr, AREA: tl.constexpr) -> tl.tensor:
    """The supported cells of each patch. AREA is that of a patch where all are, and otherwise zero."""
    if AREA > 0:
        cells = tl.where(patch < P, AREA * 1.0, 0.0)
    else:
        cells = tl.load(support_sums + tl.program_id(0) * P + patch, patch < P, 0.0)
    return cells


@triton.jit
def project(
    sums: tl.tensor, support_sums: tl.tensor, frequencies: tl.tensor, phases: tl.tensor, prototypes: tl.tensor,
    partials: tl.tensor,
    C: tl.constexpr, P: tl.constexpr, L: tl.constexpr, D: tl.constexpr, AREA: tl.constexpr,
) -> None:  # fmt: skip
    """One slice of 16 patches' hypervectors: its dot products with the L prototypes, and then with itself."""
    sample, part = tl.program_id(0), tl.program_id(1)
    patch, d = tl.program_id(2) * 16 + tl.arange(0, 16), part * SLICE + tl.arange(0, SLICE)
    cells = tl.maximum(_cells(support_sums, patch, P, AREA), 1.0)
    angles, size = tl.zeros((16, SLICE), tl.float32), tl.zeros((16,), tl.float32)
    for first in range(0, C, 32):
        c = first + tl.arange(0, 32)
        pooled = tl.load(
            sums + (sample * C + c[None, :]) * P + patch[:, None], (c[None, :] < C) & (patch[:, None] < P), 0.0
        )
        pooled = pooled / cells[:, None]
        size += tl.sum(tl.abs(pooled), 1)
        block = tl.load(frequencies + c[:, None] * D + d[None, :], (c[:, None] < C) & (d[None, :] < D), 0.0)
        angles = tl.dot(pooled, block, angles, input_precision="ieee")
    finite, inside = size < OVERFLOW, (patch[:, None] < P) & (d[None, :] < D)
    angles = tl.where(finite[:, None], angles, 0.0) + tl.load(phases + d, d < D, 0.0)[None, :]
    hypervectors = tl.where(inside, tl.cos(angles), 0.0)
    out = partials + ((sample * tl.num_programs(1) + part) * P + patch) * (L + 1)
    for context in range(L):
        prototype = tl.load(prototypes + (patch[:, None] * L + context) * D + d[None, :], inside, 0.0)
        tl.store(out + context, tl.where(finite, tl.sum(hypervectors * prototype, 1), 0.0), patch < P)
    tl.store(out + L, tl.sum(hypervectors * hypervectors, 1), patch < P)


@triton.jit
def _surprise(similarity: tl.tensor) -> tl.tensor:
    return -tl.log(tl.minimum(tl.maximum(similarity, FLOOR), 0.999))


@triton.jit
def _uncertainty(surprise: tl.tensor, level: tl.tensor) -> tl.tensor:
    return 1 / (1 + tl.exp((tl.load(level) - tl.log(surprise)) * tl.load(level + 1)))


@triton.jit
def judge(
    sums: tl.tensor, support_sums: tl.tensor, partials: tl.tensor, mean: tl.tensor, deviation: tl.tensor,
    table: tl.tensor, levels: tl.tensor, gains: tl.tensor, weights: tl.tensor, readings: tl.tensor,
    C: tl.constexpr, P: tl.constexpr, L: tl.constexpr, PARTS: tl.constexpr, AREA: tl.constexpr, BC: tl.constexpr,
    BP: tl.constexpr, BL: tl.constexpr, BPARTS: tl.constexpr,
) -> None:  # fmt: skip
    """One sample's similarities, uncertainties and weights. A name that begins with B is padded to a power of two."""
    sample, c, patch, context = tl.program_id(0), tl.arange(0, BC), tl.arange(0, BP), tl.arange(0, BL)
    by_patch, is_pair = (sample * C + c[:, None]) * P + patch[None, :], (c[:, None] < C) & (patch[None, :] < P)
    cells = _cells(support_sums, patch, P, AREA)
    trust = tl.where(patch < P, 1.0, 0.0) if AREA > 0 else cells / (cells + HALF_TRUST)
    share = tl.where(patch < P, trust + 1e-6, 0.0)
    share = share / tl.sum(share)

    pooled = tl.sum(tl.load(sums + by_patch, is_pair, 0.0), 1) / tl.maximum(tl.sum(cells), 1.0)
    standardised = (pooled - tl.load(mean + c, c < C, 0.0)) / tl.load(deviation + c, c < C, 1.0)
    place = (standardised + KNOT_RANGE) * ((KNOTS - 1) / (2 * KNOT_RANGE))
    tabulated = (place >= 0) & (place < KNOTS - 1) & (c < C)
    place = tl.where(tabulated, place, 0.0)
    knot = place.to(tl.int32)
    entry, known = (
        table + (c * KNOTS + knot)[:, None] * L + context[None, :],
        tabulated[:, None] & (context[None, :] < L),
    )
    below, above = tl.load(entry, known, 0.0), tl.load(entry + L, known, 0.0)
    channels = _surprise(below + (above - below) * (place - knot)[:, None])

    totals = tl.zeros((BP, BL), tl.float32)
    for first in range(0, PARTS, BPARTS):
        part = first + tl.arange(0, BPARTS)[:, None, None]
        offsets = ((sample * PARTS + part) * P + patch[None, :, None]) * (L + 1) + context[None, None, :]
        totals += tl.sum(
            tl.load(
                partials + offsets, (part < PARTS) & (patch[None, :, None] < P) & (context[None, None, :] <= L), 0.0
            ),
            0,
        )
    length = tl.sqrt(tl.maximum(tl.sum(tl.where(context[None, :] == L, totals, 0.0), 1), 1e-12))
    patches = _surprise(tl.where(context[None, :] < L, totals, 0.0) / length[:, None])

    by_context = tl.sum(tl.where(c[:, None] < C, channels, 0.0), 0)
    channel_best, patch_best = tl.min(channels, 1), tl.min(patches, 1)
    sensor = _uncertainty(tl.sum(tl.where(c < C, channel_best, 0.0)) / C + tl.sum(patch_best * share), levels)
    own = _uncertainty(channel_best, levels + 2)
    local = sensor + trust * (_uncertainty(patch_best, levels + 4) - sensor)

    whole = (
        tl.abs(tl.load(gains + c, c < C, 0.0)) * sensor * sensor
        + tl.abs(tl.load(gains + C + c, c < C, 0.0)) * own * own
    )
    weight = tl.exp(
        -whole[:, None] - tl.abs(tl.load(gains + 2 * C + c, c < C, 0.0))[:, None] * (local * local)[None, :]
    )
    tl.store(weights + by_patch, weight, is_pair)
    reading = readings + sample * (FIRST_PATCH + P)
    tl.store(reading, sensor)
    tl.store(reading + 1, tl.sum(tl.where(is_pair, weight, 0.0) * share[None, :]) / C)
    tl.store(reading + 2, tl.argmin(tl.where(context < L, by_context, OVERFLOW), 0).to(tl.float32))
    tl.store(reading + FIRST_PATCH + patch, local, patch < P)


def fused_gate(
    gate: Gate, features: Tensor, table: Tensor, prototypes: Tensor, levels: Tensor, support: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """As `gate(...)`, on the current stream and with no gradient. Contiguous features are scaled in place."""
    features, pad = features.contiguous(), triton.next_power_of_2
    (samples, channels, height, width), (rows, columns) = features.shape, gate.spec.patches
    if height % rows or width % columns:
        raise ValueError(f"{rows} x {columns} patches do not divide {height} x {width} features")
    patches, contexts, dimensions = prototypes.shape
    tile_width = min(pad(width // columns), TILE_ELEMENTS)
    tiling = height, width, rows, columns, min(pad(height // rows), TILE_ELEMENTS // tile_width), tile_width
    parts, area = triton.cdiv(dimensions, SLICE.value), height * width // patches if support is None else 0
    sums, weights, support_sums, partials, readings = (
        features.new_empty((samples, size), dtype=torch.float32)
        for size in (
            channels * patches,
            channels * patches,
            patches,
            parts * patches * (contexts + 1),
            spec.PATCHES + patches,
        )
    )
    pool[samples * channels, patches](features, sums, *tiling)
    if support is not None:
        pool[samples, patches](support.contiguous(), support_sums, *tiling)
    project[samples, parts, triton.cdiv(patches, 16)](
        sums,
        support_sums,
        gate.frequencies,
        gate.phases,
        prototypes,
        partials,
        channels,
        patches,
        contexts,
        dimensions,
        area,
    )
    parts_at_once = min(pad(parts), max(TILE_ELEMENTS // (pad(patches) * pad(contexts + 1)), 1))
    judge[(samples,)](
        sums, support_sums, partials, gate.mean, gate.deviation, table, levels, gate.gains, weights, readings,
        channels, patches, contexts, parts, area, pad(channels), pad(patches), pad(contexts + 1), parts_at_once,
    )  # fmt: skip
    scale[samples * channels, patches](features, weights, *tiling)
    return features, readings
