"""The second stage: learn fault features that put nominal sensors in one place, and faulty ones away from it.

The worse a fault is, the farther away it lies.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn
from torch.nn import functional

from hyperdum_ros.data.corruptions import training_fault
from hyperdum_ros.hdc.spec import GateSpec
from hyperdum_ros.learning.training.loop import Stage
from hyperdum_ros.learning.training.sensor_branches import SensorBranch

MIN_BATCH_SIZE = 12
FAULT_SHARE = 0.6
MIN_SEVERITY = 0.15
DIRECTIONS = 8  # of the embedding, in which the distance from nominal is measured
WORST_PATCHES = 3
# The classes of an auxiliary classifier of patches. The library's faults follow from FIRST_FAULT_CLASS on.
NOMINAL_CLASS, ANOMALY_CLASS, FIRST_FAULT_CLASS = range(3)


class FaultBatch(NamedTuple):
    images: Tensor
    corrupted: Tensor  # (N, rows, columns) as in `Observation`
    distances: Tensor  # (N,) the log distance from nominal at which a wholly corrupted patch should lie
    classes: Tensor  # (N,) of the corrupted patches


def train_fault_features(branch: SensorBranch, spec: GateSpec, stage: Stage, batch_size: int) -> NDArray:
    """Train one branch, and return the (C, DIRECTIONS) directions along which faults now move its fault features."""
    device = next(branch.fault_module.parameters()).device
    class_count = FIRST_FAULT_CLASS + len(branch.faults)
    auxiliary_head = nn.Conv2d(spec.channels, DIRECTIONS + class_count, 1).to(device)

    def losses(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        batch = FaultBatch(**tensors)
        output = auxiliary_head(branch.fault_features(batch.images)).flatten(2).float()
        return _fault_losses(output, batch, spec)

    def draw(rng: Generator) -> dict[str, Tensor]:
        return _draw_batch(branch, max(batch_size, MIN_BATCH_SIZE), rng)._asdict()

    stage.run(nn.ModuleList([branch.fault_module, auxiliary_head]).train(), losses, draw=draw)
    return auxiliary_head.weight[:DIRECTIONS, :, 0, 0].T.numpy(force=True)


def corrupted_share(corrupted: Tensor, spec: GateSpec) -> Tensor:
    """Return how far each patch counts as faulty, as (N, P) from 0 to 1. Two fifths of a patch count as all of it."""
    return (2.5 * functional.adaptive_avg_pool2d(corrupted, spec.patches)).clamp(max=1).flatten(1)


def _draw_batch(branch: SensorBranch, size: int, rng: Generator) -> FaultBatch:
    fault_names = list(branch.faults)
    observations = []
    distances = []
    classes = []
    for _ in range(size):
        fault = training_fault(branch.faults, rng, MIN_SEVERITY) if rng.random() < FAULT_SHARE else None
        observation = branch.draw(fault, rng)
        observations.append(observation)
        distances.append(np.float32(1 + fault.severity if fault else 0))
        if fault and not observation.is_anomaly:
            classes.append(FIRST_FAULT_CLASS + fault_names.index(fault.kind))
        else:
            classes.append(ANOMALY_CLASS)  # without a fault, no patch is corrupted, and this is not read

    def stack(arrays: Sequence[ArrayLike]) -> Tensor:
        return torch.from_numpy(np.stack(arrays))

    return FaultBatch(
        images=stack([observation.image for observation in observations]),
        corrupted=stack([observation.corrupted for observation in observations]),
        distances=stack(distances),
        classes=stack(classes),
    )


def _fault_losses(output: Tensor, batch: FaultBatch, spec: GateSpec) -> dict[str, Tensor]:
    """Return the losses of the auxiliary head's (N, DIRECTIONS + classes, P) output."""
    share = corrupted_share(batch.corrupted, spec)
    distance = output[:, :DIRECTIONS].norm(dim=1).log1p()
    target_distance = share * batch.distances[:, None]
    worst_error = distance.topk(WORST_PATCHES).values.mean(1) - target_distance.topk(WORST_PATCHES).values.mean(1)
    patch_classes = torch.where(share > 0.5, batch.classes[:, None], NOMINAL_CLASS)
    classification = functional.cross_entropy(output[:, DIRECTIONS:], patch_classes)
    return {
        "distance": (distance - target_distance).square().mean(),
        "worst": worst_error.square().mean() / 2,
        "class": classification / 5,
    }
