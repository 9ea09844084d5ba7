"""Encode and cache the batches of crops on which every variant is fine-tuned."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from hyperdum_ros.learning.own_network import DetectorModel
from hyperdum_ros.learning.training.crops import Crop, Crops, collate
from hyperdum_ros.learning.training.examples import Example, by_source
from hyperdum_ros.research.study import cache
from hyperdum_ros.research.study.cache import ALL_NOMINAL, KINDS, POOLED, TRUTH, SampleState, Tensors
from hyperdum_ros.research.study.encoders import FrozenEncoders, pooled_features
from hyperdum_ros.tasks.detection.inputs import Raster
from hyperdum_ros.tasks.detection.layout import HEAD_STRIDE

HEAD_TENSORS = ("table", "heat", "counted", "share", "kinds", "boxes")  # the camera's lift table, and the targets
MARGIN_CELLS = 3  # of the features, around the part of a raster that has points


@torch.no_grad()
def cache_crops(
    model: DetectorModel,
    examples: Sequence[Example],
    paths: Mapping[int, Path],
    with_faults: bool,
    needs: Collection[str],
) -> None:
    """Write one batch to each path, seeded by its number."""
    encoders = FrozenEncoders(model)
    drives = list(by_source(examples))
    sampler = Crops([replace(example, radar=None) for example in examples], encoders.layout)
    for number, path in paths.items():
        torch.manual_seed(number)
        crops = sampler.draw(np.random.default_rng([number, with_faults]), True, with_faults)
        cache.write(path, _encode_crops(encoders, crops, needs) | _sample_states(crops, drives))


def _encode_crops(encoders: FrozenEncoders, crops: list[Crop], needs: Collection[str]) -> Tensors:
    batch = collate(crops, encoders.layout)
    features = encoders.detector.encode(batch)
    tensors = encoders.extras(features, batch, needs)
    tensors |= {name: batch[name] for name in HEAD_TENSORS}
    tensors |= {f"{kind}.features": features[kind] for kind in KINDS}
    tensors |= pooled_features("camera", features["camera"])
    if POOLED in needs:
        tensors |= _pooled_lidar_features(encoders, crops)
    centres_m = np.stack([crop.centres for crop in crops])
    return tensors | cache.cell_indices(centres_m, batch["sectors"], len(batch["strips"]), encoders.layout)


def _pooled_lidar_features(encoders: FrozenEncoders, crops: Sequence[Crop]) -> Tensors:
    """Pool the features of the whole cloud that each crop was cut from, as a gate on a vehicle would see them."""
    by_crop = []
    for crop in crops:
        raster = torch.from_numpy(Raster(crop.points, encoders.layout).on_host())
        by_crop.append(pooled_features("lidar", _encode_filled_part(encoders, raster)))
    return {name: torch.cat([pooled[name] for pooled in by_crop]) for name in by_crop[0]}


def _encode_filled_part(encoders: FrozenEncoders, raster: Tensor) -> Tensor:
    """Return the lidar's features for a (1, channels, H, W) raster, by encoding only the part that has points.

    The features are zero elsewhere, which in most drives is most of the map.
    """
    is_filled = raster[0].any(0)
    rows = _filled_range(is_filled.any(1))
    columns = _filled_range(is_filled.any(0))
    raster_rows = slice(HEAD_STRIDE * rows.start, HEAD_STRIDE * rows.stop)
    raster_columns = slice(HEAD_STRIDE * columns.start, HEAD_STRIDE * columns.stop)
    part = encoders.detector.lidar_encoder(raster[..., raster_rows, raster_columns])

    height, width = is_filled.shape
    features = part.new_zeros((*part.shape[:2], height // HEAD_STRIDE, width // HEAD_STRIDE))
    features[..., rows, columns] = part
    return features


def _filled_range(is_filled: Tensor) -> slice:
    """Return the feature cells that cover the filled raster cells along one axis, with a margin."""
    cells = is_filled.nonzero()[:, 0] // HEAD_STRIDE
    if not len(cells):
        return slice(0, MARGIN_CELLS + 1)
    return slice(max(int(cells[0]) - MARGIN_CELLS, 0), int(cells[-1]) + MARGIN_CELLS + 1)


def _sample_states(crops: Sequence[Crop], drives: Sequence[str]) -> Tensors:
    """Return each sample's state, drive and true fault, and which crops are nominal in every sensor."""
    with_camera = [crop for crop in crops if crop.camera]
    values = {
        "lidar.state": [_lidar_state(crop) for crop in crops],
        "lidar.drive": [drives.index(crop.source) for crop in crops],
        # A batch in which no crop has a camera gets one blank image.
        "camera.state": [_camera_state(crop) for crop in with_camera] or [SampleState.ABSENT],
        "camera.drive": [drives.index(crop.source) for crop in with_camera] or [0],
        ALL_NOMINAL: [_is_nominal(crop) for crop in crops],
    }
    truths = {
        f"lidar.{TRUTH}": cache.true_faults([crop.fault for crop in crops]),
        f"camera.{TRUTH}": cache.true_faults([crop.camera.fault for crop in crops if crop.camera] or [None]),
    }
    return {name: torch.tensor(column) for name, column in values.items()} | truths


def _lidar_state(crop: Crop) -> SampleState:
    if not len(crop.points):
        return SampleState.ABSENT
    return SampleState.FAULTY if crop.fault else SampleState.NOMINAL


def _camera_state(crop: Crop) -> SampleState:
    if not crop.camera:
        return SampleState.ABSENT
    if crop.camera.fault:
        return SampleState.FAULTY
    return SampleState.NOMINAL_AT_NIGHT if crop.camera.night else SampleState.NOMINAL


def _is_nominal(crop: Crop) -> bool:
    return _lidar_state(crop) == SampleState.NOMINAL and _camera_state(crop) != SampleState.FAULTY
