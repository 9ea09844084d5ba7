"""The third stage: one pass over the frames, with no gradient step, bundles each gate's prototypes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor
from tqdm import tqdm

from hyperdum_ros.data.corruptions import training_fault
from hyperdum_ros.detection.sweeps import make_sweep
from hyperdum_ros.hdc.examination import Examined, profile_of
from hyperdum_ros.hdc.gate import Gate
from hyperdum_ros.hdc.prototypes import Name, Profile
from hyperdum_ros.learning import team
from hyperdum_ros.learning.conditions import NIGHT, lidar_condition, other_camera, radar_condition
from hyperdum_ros.learning.examples import Example
from hyperdum_ros.learning.symptom_stage import Sense, spoilt_share

MAX_FRAMES, MAX_FAULTS, MILDEST = 2000, 600, 0.3


@dataclass(frozen=True)
class Sighting:
    seen: NDArray  # a sweep or a strip
    context: str
    recorded: bool  # or else as another rig might have seen it


def sightings(gate: str, example: Example, context: str, rng: Generator) -> Iterator[Sighting]:
    """A sound sensor's. Night is made up from day."""
    if gate == "lidar_gate":
        yield Sighting(make_sweep(example.points, example.origin)[0], context, True)
        yield Sighting(lidar_condition(example, [], None, rng).seen, context, False)
    elif gate == "radar_gate" and example.radar:
        for _ in range(2):  # which way it faces is never known beforehand
            yield Sighting(radar_condition(*example.radar, None, rng).seen, context, True)
    elif gate == "camera_gate" and example.strips:
        yield from (Sighting(strip, context, True) for strip, _ in example.strips)
        yield Sighting(other_camera(example, False, rng), context, False)
        yield Sighting(other_camera(example, True, rng), NIGHT, False)


@torch.no_grad()
def fit_gate(
    name: str, gate: Gate, sense: Sense, directions: NDArray, examples: Sequence[Example], contexts: Mapping[str, str]
) -> tuple[Profile, NDArray]:
    """As `profile_of`, from the examples and from made-up faults."""
    rng, device, rows = np.random.default_rng(0), gate.mean.device, []

    def batch(seen: NDArray) -> Tensor:
        return torch.from_numpy(seen[None]).to(device)

    def patches_of(symptoms: Tensor) -> NDArray:
        return symptoms.flatten(2)[0].T.numpy(force=True)

    examples = [e for e in examples if name != "radar_gate" or e.radar]
    for example in tqdm(
        examples[:: len(examples) // MAX_FRAMES + 1], name, unit="frame", mininterval=2, disable=team.rank() > 0
    ):
        for sighting in sightings(name, example, contexts[example.source], rng):
            features, symptoms = sense.encode(example, seen := batch(sighting.seen)), sense.read(seen)
            averages = features.mean((2, 3))[0].numpy(force=True)
            rows.append((averages, patches_of(symptoms), Name(sighting.context), sighting.recorded))
    channels, clean, names, recorded = zip(*rows, strict=True)
    faults = [sense.draw(training_fault(sense.faults, rng, MILDEST), rng) for _ in range(min(len(rows), MAX_FAULTS))]
    faulty = np.stack([patches_of(sense.read(batch(fault.seen))) for fault in faults])
    spoilt = spoilt_share(torch.from_numpy(np.stack([fault.spoilt for fault in faults])), gate.spec).numpy() == 1

    examined = Examined(np.stack(channels), np.stack(clean), names, np.array(recorded), faulty, spoilt)
    return profile_of(gate, examined, directions)
