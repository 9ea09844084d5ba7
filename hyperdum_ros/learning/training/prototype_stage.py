"""The third stage: one pass over the frames, with no gradient step, bundles each gate's prototypes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from hyperdum_ros.data.corruptions import training_fault
from hyperdum_ros.hdc.gate import Gate
from hyperdum_ros.hdc.prototypes import Profile, PrototypeName
from hyperdum_ros.hdc.validation import PooledFeatures, profile_of
from hyperdum_ros.learning.training import process_group
from hyperdum_ros.learning.training.conditions import NIGHT
from hyperdum_ros.learning.training.examples import Example, sampled_by_drive
from hyperdum_ros.learning.training.fault_feature_stage import corrupted_share
from hyperdum_ros.learning.training.lidar_rigs import recorded_scan
from hyperdum_ros.learning.training.observations import (
    observe_lidar,
    observe_radar,
    random_camera_image,
    recorded_moment,
    simulated_moment,
)
from hyperdum_ros.learning.training.sensor_branches import SensorBranch
from hyperdum_ros.sensors.kinds import CAMERA, LIDAR, RADAR
from hyperdum_ros.tasks.detection.range_images import make_range_image

MAX_FRAMES = 1000
MAX_FAULTS = 600
MIN_SEVERITY = 0.3


@dataclass(frozen=True)
class PrototypeSample:
    """What a nominal sensor sees in one context."""

    seen: NDArray  # a range image or a cylindrical image
    context: str
    sets_alarm_level: bool  # true of samples as they were recorded, and not of those from a random rig


def sightings(gate: str, example: Example, context: str, rng: Generator) -> Iterator[PrototypeSample]:
    """Yield a gate's nominal samples from one frame: as recorded, and as another rig might have seen it."""
    if gate == LIDAR.gate and len(example.points):
        recorded, _ = make_range_image(example.measured_points, example.origin)
        yield PrototypeSample(recorded, context, sets_alarm_level=True)
        scan = recorded_scan(example)
        for moment in (recorded_moment(scan, scan, rng), simulated_moment(rng)):
            yield PrototypeSample(observe_lidar(moment, None, rng).image, context, sets_alarm_level=False)
    elif gate == RADAR.gate and example.radar:
        for _ in range(2):  # which way a radar faces is never known beforehand, so random ones stand for it
            yield PrototypeSample(observe_radar(example.radar, None, rng).image, context, sets_alarm_level=True)
    elif gate == CAMERA.gate and example.cameras:
        for camera in example.cameras:
            yield PrototypeSample(camera.pixels, context, sets_alarm_level=True)
        yield PrototypeSample(random_camera_image(example, rng, night=False), context, sets_alarm_level=False)
        yield PrototypeSample(random_camera_image(example, rng, night=True), NIGHT, sets_alarm_level=False)


@torch.no_grad()
def fit_gate(
    gate: Gate,
    branch: SensorBranch,
    fault_directions: NDArray,
    examples: Sequence[Example],
    contexts: Mapping[str, str],
) -> tuple[Profile, NDArray]:
    """Fit a gate to the examples and to synthetic faults, and return its profile and Gram matrix, as `profile_of`."""
    rng = np.random.default_rng(0)
    device = gate.mean.device
    if branch.kind is RADAR:
        examples = [example for example in examples if example.radar]

    channel_means = []
    nominal_patches = []
    names = []
    sets_alarm_level = []
    for example in process_group.frame_progress(sampled_by_drive(examples, MAX_FRAMES), branch.kind.gate):
        for sample in sightings(branch.kind.gate, example, contexts[example.source], rng):
            image = _batch_of_one(sample.seen, device)
            channel_means.append(branch.features(example, image).mean((2, 3))[0].numpy(force=True))
            nominal_patches.append(_patch_features(branch, image))
            names.append(PrototypeName(sample.context))
            sets_alarm_level.append(sample.sets_alarm_level)

    faulty_patches, is_corrupted = _faulty_patches(gate, branch, min(len(names), MAX_FAULTS), rng)
    pooled_features = PooledFeatures(
        channels=np.stack(channel_means),
        clean=np.stack(nominal_patches),
        names=names,
        recorded=np.array(sets_alarm_level),
        faulty=faulty_patches,
        corrupted=is_corrupted,
    )
    return profile_of(gate, pooled_features, fault_directions)


def _faulty_patches(gate: Gate, branch: SensorBranch, count: int, rng: Generator) -> tuple[NDArray, NDArray]:
    """Return the (count, P, C) fault features under random faults, and the (count, P) patches that those corrupt."""
    observations = [branch.draw(training_fault(branch.faults, rng, MIN_SEVERITY), rng) for _ in range(count)]
    images = [_batch_of_one(observation.image, gate.mean.device) for observation in observations]
    patches = np.stack([_patch_features(branch, image) for image in images])
    corrupted = torch.from_numpy(np.stack([observation.corrupted for observation in observations]))
    return patches, corrupted_share(corrupted, gate.spec).numpy() == 1


def _batch_of_one(image: NDArray, device: torch.device) -> Tensor:
    return torch.from_numpy(image[None]).to(device)


def _patch_features(branch: SensorBranch, image: Tensor) -> NDArray:
    """Return the (P, C) fault features of a batch of one image."""
    return branch.fault_features(image).flatten(2)[0].T.numpy(force=True)
