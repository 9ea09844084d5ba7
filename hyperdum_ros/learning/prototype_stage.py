"""The second stage: one pass over the frames, with no gradient step, bundles each gate's prototypes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from tqdm import tqdm

from hyperdum_ros.data.corruptions import CAMERA_FAULTS, LIDAR_FAULTS, random_fault
from hyperdum_ros.detection.layout import Layout
from hyperdum_ros.detection.sources import Raster
from hyperdum_ros.hdc.gate import Gate, Pooled
from hyperdum_ros.hdc.projection import Projection
from hyperdum_ros.hdc.prototypes import Profile, alarm_level, bundle
from hyperdum_ros.learning import augment
from hyperdum_ros.learning.examples import Example
from hyperdum_ros.networks.detector import Detector

NIGHT = "night"
MIN_FOLDS = 3
Form = Literal["recorded", "altered", "faulty"]


@dataclass(frozen=True)
class Sighting:
    """One sensor's pooled features on one frame."""

    pooled: Pooled
    context: str
    fold: str  # alarm levels come from judging each fold by the prototypes of all the others
    form: Form


@torch.no_grad()
def survey(
    detector: Detector,
    gates: Mapping[str, Gate],
    examples: Sequence[Example],
    contexts: Mapping[str, str],
    layout: Layout,
) -> dict[str, list[Sighting]]:
    """Each frame as it is, as another rig might have seen it, and with a fault. Night is made up from day."""
    rng, device = np.random.default_rng(0), detector.head.out.weight.device
    sightings: dict[str, list[Sighting]] = {name: [] for name in gates}

    def note(name: str, context: str, form: Form, features: Tensor, support: Tensor | None = None) -> None:
        pooled = gates[name].pool(gates[name].bands(features), support)
        sightings[name].append(Sighting(Pooled(*(part.cpu() for part in pooled)), context, fold, form))

    def lidar(form: Form, points: NDArray) -> None:
        note(
            "lidar_gate",
            context,
            form,
            *detector.lidar_encoder(torch.from_numpy(Raster(points, layout).on_host()).to(device)),
        )

    def camera(context: str, form: Form, strip: NDArray) -> None:
        note("camera_gate", context, form, detector.camera_encoder(torch.from_numpy(strip[None]).to(device)))

    for index, example in enumerate(tqdm(examples, "prototypes", unit="frame", mininterval=2)):
        context, (matrix, shift) = contexts[example.source], augment.random_motion(rng)
        fold = example.source if len(contexts) >= MIN_FOLDS else str(MIN_FOLDS * index // len(examples))
        lidar("recorded", example.points)
        lidar("altered", augment.other_lidar((example.points @ matrix.T + shift).astype(np.float32), rng))
        if index % 2:
            lidar("faulty", random_fault(LIDAR_FAULTS, example.points, rng, mildest=0.5))
        for strip, view in example.strips:
            other = augment.recolour(augment.reframe(strip, view, rng)[0], rng)
            camera(context, "recorded", strip)
            camera(context, "altered", other)
            camera(NIGHT, "altered", augment.nightfall(other, rng))
            if index % 2:
                camera(context, "faulty", random_fault(CAMERA_FAULTS, strip, rng, mildest=0.5))
    return sightings


def _stack(sightings: Sequence[Sighting]) -> Pooled:
    return Pooled(*(torch.cat(parts) for parts in zip(*(sighting.pooled for sighting in sightings), strict=True)))


def fit_gate(gate: Gate, sightings: Sequence[Sighting], contexts: Sequence[str]) -> tuple[Profile, NDArray]:
    """Give the gate its projection. Returns its profile, and the Gram matrix that tabulates it."""
    channels, patches, trust = (part.numpy() for part in _stack(sightings))
    folds, clean = np.array([s.fold for s in sightings]), np.array([s.form != "faulty" for s in sightings])
    indices, trusted = np.array([contexts.index(s.context) for s in sightings]), trust >= min(0.5, trust.max())
    projection = Projection.fit(
        gate.spec, channels[clean], patches[trusted & clean[:, None]], patches[trusted & ~clean[:, None]]
    )
    gate.adopt(projection)
    parts = {}
    for fold in np.unique(folds):
        own = clean & (folds == fold)
        parts[fold] = bundle(projection, channels[own], patches[own], trust[own], indices[own], len(contexts))
    return replace(
        reduce(add, parts.values()), levels=_levels(gate, sightings, parts, projection.gram)
    ), projection.gram


@torch.no_grad()
def _levels(gate: Gate, sightings: Sequence[Sighting], parts: Mapping[str, Profile], gram: NDArray) -> NDArray:
    device, seen = gate.mean.device, defaultdict[tuple[Form, int], list[float]](list)
    for fold in parts:
        others = reduce(add, [part for name, part in parts.items() if name != fold] or [parts[fold]])
        table, prototypes, _ = (torch.from_numpy(array).to(device) for array in others.gate_inputs(gram))
        for sighting in sightings:
            if sighting.fold == fold and sighting.form != "altered":
                pooled = Pooled(*(part.to(device) for part in sighting.pooled))
                surprise = gate.surprise(pooled, table, prototypes)
                trusted = surprise.patches[pooled.trust >= pooled.trust.max() / 2]
                for level, values in enumerate((surprise.sensor, surprise.channels, trusted)):
                    seen[sighting.form, level] += values.flatten().tolist()
    return np.array(
        [alarm_level(np.array(seen["recorded", level]), np.array(seen["faulty", level])) for level in range(3)],
        np.float32,
    )
