"""The gate as four fused Triton kernels: `pool`, `project`, `weigh`, and `scale` in place.

The features are read twice and written once. No hypervector reaches memory, and the host never waits.

The two kernels in the middle are small, so their time is that of waiting for memory. Each therefore loads first and
stores last, and spreads its work over many warps.

From Hopper on (OVERLAP), a kernel starts while the one before it runs, and waits only when it needs its result.

The kernels' sizes are compile-time constants: C channels, P patches, L prototypes and D dimensions, on maps of H x W
cells in ROWS x COLUMNS tiles. A BLOCK size is a power of two, and masks leave out what it holds beyond the true size.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from hyperdum_ros.hdc import gate as torch_gate
from hyperdum_ros.hdc import spec

# A kernel can read only those globals that are `constexpr`.
KNOTS = tl.constexpr(spec.KNOTS)
KNOT_RANGE = tl.constexpr(spec.KNOT_RANGE)
SIMILARITY_FLOOR = tl.constexpr(spec.SIMILARITY_FLOOR)
MIN_SURPRISE = tl.constexpr(spec.MIN_SURPRISE)
MIN_WEIGHT = tl.constexpr(spec.MIN_WEIGHT)
PATCH_POWER = tl.constexpr(spec.PATCH_POWER)
OVERFLOW = tl.constexpr(torch_gate.OVERFLOW)
UNCERTAINTY_COLUMN = tl.constexpr(spec.UNCERTAINTY)
WEIGHT_COLUMN = tl.constexpr(spec.WEIGHT)
CONTEXT_COLUMN = tl.constexpr(spec.CONTEXT)
FIRST_PATCH_COLUMN = tl.constexpr(spec.PATCHES)
SENSOR_ROW = tl.constexpr(spec.SENSOR_ROW)
CHANNEL_ROW = tl.constexpr(spec.CHANNEL_ROW)
PATCH_ROW = tl.constexpr(spec.PATCH_ROW)

MAX_BLOCK_ELEMENTS = 8192  # of the features, which one program of `pool` or `scale` holds at a time
SLICE_DIMENSIONS = tl.constexpr(64)  # of a hypervector, which one program of `project` computes
PATCHES_PER_PROGRAM = tl.constexpr(4)  # of `project`
MIN_CHANNELS_PER_DOT = 16  # the fewest that Triton's matrix product takes
MAX_CHANNELS_PER_DOT = 256
MAX_PARTIAL_DOTS = 8192  # which `weigh` sums at a time
PROJECT_WARPS = 8
PROJECT_REGISTERS = 128  # for each thread; the assembler would take so few that the loads wait for one another
WEIGH_WARPS = 16


@triton.jit
def _block_of_tile(
    top: tl.tensor, left: tl.tensor,
    H: tl.constexpr, W: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
    BLOCK_H: tl.constexpr, BLOCK_W: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:  # fmt: skip
    """Return the offsets and mask of one block of this program's tile. The grid is (maps x channels, tiles)."""
    y = top + tl.arange(0, BLOCK_H)[:, None]
    x = left + tl.arange(0, BLOCK_W)[None, :]
    tile = tl.program_id(1)
    plane_start = tl.program_id(0).to(tl.int64) * (H * W)
    band_start = plane_start + tile // COLUMNS * (H // ROWS * W)
    tile_start = band_start + tile % COLUMNS * (W // COLUMNS)
    offsets = tile_start + y * W + x
    in_tile = (y < H // ROWS) & (x < W // COLUMNS)
    return offsets, in_tile


@triton.jit
def pool(
    maps: tl.tensor, tile_means: tl.tensor,
    H: tl.constexpr, W: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
    BLOCK_H: tl.constexpr, BLOCK_W: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    """Average one tile of one channel, into (maps, C, tiles) `tile_means`. The grid is (maps x channels, tiles)."""
    if OVERLAP:
        gdc_launch_dependents()
    total = tl.zeros((BLOCK_H, BLOCK_W), tl.float32)
    for top in range(0, H // ROWS, BLOCK_H):
        for left in range(0, W // COLUMNS, BLOCK_W):
            offsets, in_tile = _block_of_tile(top, left, H, W, ROWS, COLUMNS, BLOCK_H, BLOCK_W)
            total += tl.load(maps + offsets, in_tile, 0.0).to(tl.float32)
    target = tile_means + tl.program_id(0) * (ROWS * COLUMNS) + tl.program_id(1)
    tl.store(target, tl.sum(total) * (ROWS * COLUMNS / (H * W)))


@triton.jit
def project(
    patches: tl.tensor, frequencies: tl.tensor, phases: tl.tensor, prototypes: tl.tensor, partial_dots: tl.tensor,
    C: tl.constexpr, P: tl.constexpr, L: tl.constexpr, D: tl.constexpr, BLOCK_C: tl.constexpr, BLOCK_L: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    """Compute one slice of some patches' hypervectors, and its dot products with the L prototypes and with itself.

    `partial_dots` is (samples, P, L + 1, slices), and the grid is (samples, slices, groups of patches).
    """
    sample = tl.program_id(0)
    slice_index = tl.program_id(1)
    if OVERLAP:
        gdc_launch_dependents()
    patch = tl.program_id(2) * PATCHES_PER_PROGRAM + tl.arange(0, PATCHES_PER_PROGRAM)
    context = tl.arange(0, BLOCK_L)[None, :, None]
    dimension = slice_index * SLICE_DIMENSIONS + tl.arange(0, SLICE_DIMENSIONS)
    in_bounds = (patch[:, None] < P) & (dimension[None, :] < D)
    phase = tl.load(phases + dimension, dimension < D, 0.0)
    prototype_at = prototypes + (patch[:, None, None] * L + context) * D + dimension[None, None, :]
    prototype = tl.load(prototype_at, in_bounds[:, None, :] & (context < L), 0.0)

    angles = tl.zeros((PATCHES_PER_PROGRAM, SLICE_DIMENSIONS), tl.float32)
    magnitude = tl.zeros((PATCHES_PER_PROGRAM,), tl.float32)
    for first_channel in range(0, C, BLOCK_C):
        channel = first_channel + tl.arange(0, BLOCK_C)
        frequency_at = frequencies + channel[:, None] * D + dimension[None, :]
        frequency = tl.load(frequency_at, (channel[:, None] < C) & (dimension[None, :] < D), 0.0)
        if OVERLAP:
            gdc_wait()
        pooled_at = patches + (sample * C + channel[None, :]) * P + patch[:, None]
        pooled = tl.load(pooled_at, (channel[None, :] < C) & (patch[:, None] < P), 0.0).to(tl.float32)
        angles = tl.dot(pooled, frequency, angles, input_precision="ieee")
        magnitude += tl.sum(tl.abs(pooled), 1)

    is_finite = magnitude < OVERFLOW
    angles = tl.where(is_finite[:, None], angles, 0.0) + phase[None, :]
    hypervectors = tl.where(in_bounds, tl.cos(angles), 0.0)[:, None, :]
    # The hypervector itself stands in for prototype L, which gives its squared length.
    factors = tl.where(context == L, hypervectors, tl.where(is_finite[:, None, None], prototype, 0.0))
    dots = tl.sum(hypervectors * factors, 2, keep_dims=True)
    row = (sample * P + patch[:, None, None]) * (L + 1) + context
    tl.store(partial_dots + row * tl.num_programs(1) + slice_index, dots, (patch[:, None, None] < P) & (context <= L))


@triton.jit
def _surprise(similarity: tl.tensor) -> tl.tensor:
    return -tl.log(tl.minimum(tl.maximum(similarity, SIMILARITY_FLOOR), 1.0)) + MIN_SURPRISE


@triton.jit
def _alarm_level(levels: tl.tensor, ROW: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Return the level and the steepness that one row of `levels` holds."""
    return tl.load(levels + 2 * ROW), tl.load(levels + 2 * ROW + 1)


@triton.jit
def _uncertainty(surprise: tl.tensor, level: tl.tensor, steepness: tl.tensor) -> tl.tensor:
    """Return sigmoid(steepness (log surprise - level))."""
    return 1 / (1 + tl.exp((level - tl.log(surprise)) * steepness))


@triton.jit
def _gain(gains: tl.tensor, channel: tl.tensor, ROW: tl.constexpr, C: tl.constexpr) -> tl.tensor:
    return tl.abs(tl.load(gains + ROW * C + channel, channel < C, 0.0))


@triton.jit
def _channel_similarities(
    position: tl.tensor, table: tl.tensor, channel: tl.tensor, context: tl.tensor, C: tl.constexpr, L: tl.constexpr
) -> tl.tensor:
    """Return the (BLOCK_C, BLOCK_L) cosines, by interpolating the table between the two knots around each position."""
    in_table = (position >= 0) & (position < KNOTS - 1) & (channel < C)
    position = tl.where(in_table, position, 0.0)
    knot = position.to(tl.int32)
    entry_at = table + (channel * KNOTS + knot)[:, None] * L + context[None, :]
    has_entry = in_table[:, None] & (context[None, :] < L)
    below = tl.load(entry_at, has_entry, 0.0)
    above = tl.load(entry_at + L, has_entry, 0.0)
    return below + (above - below) * (position - knot)[:, None]


@triton.jit
def _patch_similarities(
    partial_dots: tl.tensor, sample: tl.tensor, patch: tl.tensor, context: tl.tensor,
    P: tl.constexpr, L: tl.constexpr, SLICES: tl.constexpr,
    BLOCK_P: tl.constexpr, BLOCK_L: tl.constexpr, BLOCK_SLICES: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Return the (BLOCK_P, BLOCK_L) cosines, by summing the dot products that `project` left for each slice."""
    dots = tl.zeros((BLOCK_P, BLOCK_L), tl.float32)
    for first_slice in range(0, SLICES, BLOCK_SLICES):
        slice_index = first_slice + tl.arange(0, BLOCK_SLICES)[None, None, :]
        row = (sample * P + patch[:, None, None]) * (L + 1) + context[None, :, None]
        in_bounds = (patch[:, None, None] < P) & (context[None, :, None] <= L) & (slice_index < SLICES)
        dots += tl.sum(tl.load(partial_dots + row * SLICES + slice_index, in_bounds, 0.0), 2)
    squared_length = tl.sum(tl.where(context[None, :] == L, dots, 0.0), 1)
    length = tl.sqrt(tl.maximum(squared_length, 1e-12))
    return tl.where(context[None, :] < L, dots, 0.0) / length[:, None]


@triton.jit
def weigh(
    tile_means: tl.tensor, partial_dots: tl.tensor, mean: tl.tensor, deviation: tl.tensor,
    table: tl.tensor, levels: tl.tensor, gains: tl.tensor, limits: tl.tensor | None,
    weights: tl.tensor, mean_weights: tl.tensor, readings: tl.tensor,
    C: tl.constexpr, P: tl.constexpr, L: tl.constexpr,
    SLICES: tl.constexpr, TILES: tl.constexpr, SAMPLES_PER_MAP: tl.constexpr,
    BLOCK_TILES: tl.constexpr, BLOCK_C: tl.constexpr, BLOCK_P: tl.constexpr, BLOCK_L: tl.constexpr,
    BLOCK_SLICES: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    """Compute one sample's (C, P) weights and its reading, as `Gate.surprise` and `Gate.weigh` do.

    `mean_weights` gets the mean of those weights, and the reading gets that or the sample's limit, whichever is lower.
    """
    sample = tl.program_id(0)
    channel = tl.arange(0, BLOCK_C)
    patch = tl.arange(0, BLOCK_P)
    context = tl.arange(0, BLOCK_L)
    weight_offsets = (sample * C + channel[:, None]) * P + patch[None, :]
    has_weight = (channel[:, None] < C) & (patch[None, :] < P)

    if OVERLAP:
        gdc_launch_dependents()
    channel_mean = tl.load(mean + channel, channel < C, 0.0)
    channel_deviation = tl.load(deviation + channel, channel < C, 1.0)
    sensor_gain = _gain(gains, channel, SENSOR_ROW, C)
    channel_gain = _gain(gains, channel, CHANNEL_ROW, C)
    patch_gain = _gain(gains, channel, PATCH_ROW, C)
    sensor_level, sensor_steepness = _alarm_level(levels, SENSOR_ROW)
    channel_level, channel_steepness = _alarm_level(levels, CHANNEL_ROW)
    patch_level, patch_steepness = _alarm_level(levels, PATCH_ROW)
    if OVERLAP:
        gdc_wait()
    limit = 1.0
    if limits is not None:
        limit = tl.load(limits + sample)
    tile = tl.arange(0, BLOCK_TILES)[None, :]
    means_at = tile_means + (sample // SAMPLES_PER_MAP * C + channel[:, None]) * TILES + tile
    means = tl.load(means_at, (channel[:, None] < C) & (tile < TILES), 0.0)

    # The surprise against each prototype, and then against the best one.
    patches_by_prototype = _surprise(
        _patch_similarities(partial_dots, sample, patch, context, P, L, SLICES, BLOCK_P, BLOCK_L, BLOCK_SLICES)
    )
    standardised = (tl.sum(means, 1) / TILES - channel_mean) / channel_deviation
    position = (standardised + KNOT_RANGE) * ((KNOTS - 1) / (2 * KNOT_RANGE))
    channels_by_prototype = _surprise(_channel_similarities(position, table, channel, context, C, L))
    context_surprise = tl.sum(tl.where(channel[:, None] < C, channels_by_prototype, 0.0), 0)
    channel_surprise = tl.min(channels_by_prototype, 1)
    patch_surprise = tl.min(patches_by_prototype, 1)
    mean_power = tl.sum(tl.where(patch < P, tl.exp(tl.log(patch_surprise) * PATCH_POWER), 0.0)) / P
    sensor_surprise = tl.exp(tl.log(mean_power) / PATCH_POWER)

    sensor_uncertainty = _uncertainty(sensor_surprise, sensor_level, sensor_steepness)
    channel_uncertainty = _uncertainty(channel_surprise, channel_level, channel_steepness)
    patch_uncertainty = _uncertainty(patch_surprise, patch_level, patch_steepness)

    channel_penalty = (sensor_gain + channel_gain * channel_uncertainty) * (sensor_uncertainty * sensor_uncertainty)
    patch_penalty = patch_gain[:, None] * (patch_uncertainty * patch_uncertainty)[None, :]
    weight = tl.exp(-channel_penalty[:, None] - patch_penalty)
    mean_weight = tl.sum(tl.where(has_weight, weight, 0.0)) / (C * P)
    tl.store(weights + weight_offsets, weight, has_weight)
    tl.store(mean_weights + sample, mean_weight)

    reading = readings + sample * (FIRST_PATCH_COLUMN + P + C)
    tl.store(reading + UNCERTAINTY_COLUMN, sensor_uncertainty)
    tl.store(reading + WEIGHT_COLUMN, tl.where(mean_weight > limit, limit, mean_weight))
    tl.store(reading + CONTEXT_COLUMN, tl.argmin(tl.where(context < L, context_surprise, OVERFLOW), 0).to(tl.float32))
    tl.store(reading + FIRST_PATCH_COLUMN + patch, patch_uncertainty, patch < P)
    unit_position = tl.minimum(tl.where(position > 0, position, 0.0) / (KNOTS - 1), 1.0)
    tl.store(reading + FIRST_PATCH_COLUMN + P + channel, unit_position, channel < C)


@triton.jit
def _limit_factor(mean_weights: tl.tensor, limits: tl.tensor, SAMPLES_PER_MAP: tl.constexpr) -> tl.tensor:
    """Return the factor by which the limits lower the lowest mean weight among a map's samples."""
    lowest = 1.0
    lowest_limited = 1.0
    for sample in tl.static_range(SAMPLES_PER_MAP):
        mean_weight = tl.maximum(tl.load(mean_weights + sample), MIN_WEIGHT)
        lowest = tl.minimum(lowest, mean_weight)
        lowest_limited = tl.minimum(lowest_limited, tl.minimum(mean_weight, tl.load(limits + sample)))
    return tl.div_rn(lowest_limited, lowest)


@triton.jit
def scale(
    maps: tl.tensor, weights: tl.tensor, mean_weights: tl.tensor, limits: tl.tensor | None, regions: tl.tensor,
    C: tl.constexpr, P: tl.constexpr, SAMPLES_PER_MAP: tl.constexpr,
    H: tl.constexpr, W: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
    BLOCK_H: tl.constexpr, BLOCK_W: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    """Scale one tile of one channel by the lowest weight of its map's samples. The grid is (maps x channels, tiles)."""
    first_sample = tl.program_id(0) // C * SAMPLES_PER_MAP
    weight_at = weights + (first_sample * C + tl.program_id(0) % C) * P
    weight_at += tl.load(regions + tl.program_id(1))
    first_offsets, first_in_tile = _block_of_tile(0, 0, H, W, ROWS, COLUMNS, BLOCK_H, BLOCK_W)
    first_block = tl.load(maps + first_offsets, first_in_tile)  # no earlier kernel of the gate writes the features
    if OVERLAP:
        gdc_wait()
    weight = tl.load(weight_at)
    for sample in tl.static_range(1, SAMPLES_PER_MAP):
        weight = tl.minimum(weight, tl.load(weight_at + sample * C * P))
    if limits is not None:
        weight *= _limit_factor(mean_weights + first_sample, limits + first_sample, SAMPLES_PER_MAP)
    tl.store(maps + first_offsets, first_block.to(tl.float32) * weight, first_in_tile)
    if H // ROWS > BLOCK_H or W // COLUMNS > BLOCK_W:
        for top in range(0, H // ROWS, BLOCK_H):
            for left in range(0, W // COLUMNS, BLOCK_W):
                if top + left > 0:
                    offsets, in_tile = _block_of_tile(top, left, H, W, ROWS, COLUMNS, BLOCK_H, BLOCK_W)
                    tl.store(maps + offsets, tl.load(maps + offsets, in_tile).to(tl.float32) * weight, in_tile)


def _can_overlap(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (9, 0)


def fused_gate(
    gate: torch_gate.Gate,
    features: Tensor,
    table: Tensor,
    prototypes: Tensor,
    levels: Tensor,
    fault_features: Tensor | None = None,
    limits: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Return what `gate(...)` does, on the current stream and with no gradient. Contiguous features change in place.

    If `limits` are given, the features are scaled further, so that no sample's mean weight is above its limit.
    """
    features = features.contiguous()
    maps, channels, height, width = features.shape
    rows, columns = gate.spec.tiles
    if height % rows or width % columns:
        raise ValueError(f"{rows} x {columns} tiles do not divide {height} x {width} features")
    patches, contexts, dimensions = prototypes.shape
    samples = maps if fault_features is None else len(fault_features)
    samples_per_map = samples // maps
    tiles = rows * columns
    slices = triton.cdiv(dimensions, SLICE_DIMENSIONS.value)
    patch_groups = triton.cdiv(patches, PATCHES_PER_PROGRAM.value)

    padded = triton.next_power_of_2
    block_width = min(padded(width // columns), MAX_BLOCK_ELEMENTS)
    block_height = min(padded(height // rows), MAX_BLOCK_ELEMENTS // block_width)
    tiling = (height, width, rows, columns, block_height, block_width)
    channels_per_dot = min(max(padded(channels), MIN_CHANNELS_PER_DOT), MAX_CHANNELS_PER_DOT)
    block_patches = padded(patches)
    block_contexts = padded(contexts + 1)  # one more, for a hypervector's dot product with itself
    slices_that_fit = max(MAX_PARTIAL_DOTS // (block_patches * block_contexts), 1)
    block_slices = min(padded(slices), slices_that_fit)

    weights = features.new_empty((samples, channels * patches), dtype=torch.float32)
    mean_weights = features.new_empty(samples, dtype=torch.float32)
    partial_dots = features.new_empty((samples, slices * patches * (contexts + 1)), dtype=torch.float32)
    readings = features.new_empty((samples, spec.PATCHES + patches + channels), dtype=torch.float32)
    tile_means = features.new_empty((maps * channels, tiles), dtype=torch.float32)

    overlap = _can_overlap(features.device)
    pool[maps * channels, tiles](features, tile_means, *tiling, overlap)
    pooled = tile_means if fault_features is None else fault_features.contiguous()
    project[samples, slices, patch_groups](
        pooled, gate.frequencies, gate.phases, prototypes, partial_dots, channels, patches, contexts, dimensions,
        channels_per_dot, block_contexts, overlap,
        launch_pdl=overlap, num_warps=PROJECT_WARPS, num_stages=1, maxnreg=PROJECT_REGISTERS,
    )  # fmt: skip
    weigh[(samples,)](
        tile_means, partial_dots, gate.mean, gate.deviation, table, levels, gate.gains, limits,
        weights, mean_weights, readings, channels, patches, contexts, slices, tiles, samples_per_map,
        padded(tiles), padded(channels), block_patches, block_contexts, block_slices, overlap,
        launch_pdl=overlap, num_warps=WEIGH_WARPS,
    )  # fmt: skip
    scale[maps * channels, tiles](
        features, weights, mean_weights, limits, gate.regions, channels, patches, samples_per_map, *tiling,
        overlap, launch_pdl=overlap,
    )  # fmt: skip
    return features, readings
