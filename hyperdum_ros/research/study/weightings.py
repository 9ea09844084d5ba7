"""What every way of weighting has in common, and the gate with each of its parts exchangeable."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from hyperdum_ros.data.corruptions import FAULTS
from hyperdum_ros.hdc.gate import Gate
from hyperdum_ros.hdc.prototypes import PrototypeName
from hyperdum_ros.hdc.spec import GateSpec
from hyperdum_ros.hdc.validation import PooledFeatures, profile_of
from hyperdum_ros.learning.training.conditions import NIGHT
from hyperdum_ros.learning.training.weighting_stage import by_place
from hyperdum_ros.research.study.cache import FAULT_FEATURES, GRID, POOLED, TRUTH, SampleState, Tensors

MAX_BUNDLED_SAMPLES = 800
BOTH_BRANCHES = ("channel", "patch")

# From a sample's context and drive to the name of its prototype, or to None if it is not to be bundled.
type PrototypeNaming = Callable[[str, str], str | None]


def name_by_context(context: str, drive: str) -> str:
    return context


class TrainingDrive(NamedTuple):
    context: str
    name: str


@dataclass(frozen=True)
class SensorSamples:
    """One kind of sensor's small tensors, over all the training crops."""

    tensors: Tensors
    drives: Sequence[TrainingDrive]

    def prototype_names(self, tensors: Tensors, naming: PrototypeNaming = name_by_context) -> list[str | None]:
        """Return the prototype of each sample in these or other tensors, or None for one that is not nominal."""
        names = []
        for state, drive_index in zip(tensors["state"].tolist(), tensors["drive"].tolist(), strict=True):
            drive = self.drives[drive_index]
            if state == SampleState.NOMINAL:
                names.append(naming(drive.context, drive.name))
            elif state == SampleState.NOMINAL_AT_NIGHT:
                names.append(naming(NIGHT, drive.name))
            else:
                names.append(None)
        return names


@dataclass(frozen=True)
class PatchSource:
    """Where a method's patches come from: the fault features, or the features pooled by "mean" or "max"."""

    tensor: str = FAULT_FEATURES
    side: int = 2  # pooled patches to a side of the map

    @property
    def needs(self) -> frozenset[str]:
        return frozenset({FAULT_FEATURES if self.tensor == FAULT_FEATURES else POOLED})

    def vectors(self, sensor: Tensors) -> Tensor:
        """Return the (N, C, P) patches."""
        if self.tensor == FAULT_FEATURES:
            return sensor[FAULT_FEATURES]
        pool = functional.avg_pool2d if self.tensor == "mean" else functional.max_pool2d
        return pool(sensor[self.tensor], GRID // self.side).flatten(2)

    def spread(self, weights: Tensor, sensor: Tensors) -> Tensor:
        """Spread the patches' (N, C, P) weights over the features' cells, as (N, C, H, W)."""
        if self.tensor == FAULT_FEATURES:
            return by_place(weights, sensor["patches"].long())
        tiles = sensor["tiles"].long()
        tiles_per_patch = GRID // self.side
        rows = tiles // GRID // tiles_per_patch
        columns = tiles % GRID // tiles_per_patch
        return by_place(weights, rows * self.side + columns)


class Weighting(nn.Module):
    """Takes one kind of sensor's cached tensors, and gives weights in the shape of its features."""

    loss: Tensor | float = 0.0  # what the method adds to the detector's loss, on the latest batch

    def fast_parameters(self) -> list[nn.Parameter]:
        """Return the parameters that turn uncertainty into weights, which learn at a higher rate."""
        layers = [module for module in self.modules() if isinstance(module, Gate | WeightingLayer)]
        return [parameter for layer in layers for parameter in layer.parameters()]


class TrueFaultWeighting(Weighting):
    """A weighting that is told each sensor's true fault and its severity. It shows the most that a gate could gain.

    Each channel has a gain for all faults, and one more for each fault that training shows.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.common_gains = nn.Parameter(torch.zeros(channels))
        self.own_gains = nn.Parameter(torch.zeros(len(FAULTS), channels))

    def fast_parameters(self) -> list[nn.Parameter]:
        return list(self.parameters())

    def forward(self, sensor: Tensors) -> Tensor:
        penalties = sensor[TRUTH] @ (self.common_gains + self.own_gains)
        return (-penalties).exp()[..., None, None]


class WeightingLayer(nn.Module):
    """The paper's weighting layer: a 1 x 1 convolution of the uncertainties in the last axis, and a sigmoid.

    The result is doubled, so that it starts at weight 1, as the gate does, and learns as readily.
    """

    def __init__(self, measures: int, outputs: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(measures, eps=1e-10, affine=False)  # some measures vary very little
        self.weight = nn.Parameter(torch.zeros(outputs, measures))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, measures: Tensor) -> Tensor:
        """Return (..., outputs) weights for (..., measures) uncertainties."""
        normalised = self.norm(measures.reshape(-1, measures.shape[-1])).view(measures.shape)
        return 2 * functional.linear(normalised, self.weight, self.bias).sigmoid()


class GateWeighting(Weighting):
    """Our gate. With `by_convolution`, its similarities feed the paper's weighting layer in place of its own gains."""

    def __init__(
        self,
        gate: Gate,
        gate_inputs: Sequence[NDArray],
        patches: PatchSource,
        branches: Collection[str] = BOTH_BRANCHES,
        by_convolution: bool = False,
    ) -> None:
        super().__init__()
        self.gate = gate.requires_grad_(not by_convolution)
        self._table, self._prototypes, self._levels = (torch.tensor(array) for array in gate_inputs)
        self._patches = patches
        self._branches = branches
        self.scales = nn.ModuleList()
        if by_convolution:
            contexts = self._table.shape[2]
            self.scales.extend(WeightingLayer(contexts, 1) for _ in BOTH_BRANCHES)

    @classmethod
    def bundled(
        cls,
        samples: SensorSamples,
        patches: PatchSource,
        dimensions: int,
        naming: PrototypeNaming = name_by_context,
        branches: Collection[str] = BOTH_BRANCHES,
        by_convolution: bool = False,
    ) -> Self:
        """Return a new gate, whose projection and prototypes are made from the training crops."""
        vectors = patches.vectors(samples.tensors).mT.numpy()  # (N, P, C)
        names = samples.prototype_names(samples.tensors, naming)
        nominal = np.flatnonzero([name is not None for name in names])[:MAX_BUNDLED_SAMPLES]
        is_faulty = samples.tensors["state"].numpy() == SampleState.FAULTY
        faulty = vectors[is_faulty][: len(nominal)]
        # Where a fault lies is not known here, but it has surely reached the patch that is farthest from the mean.
        distances = np.linalg.norm(faulty - vectors[nominal].mean((0, 1)), axis=2)
        is_corrupted = distances == distances.max(1, keepdims=True)

        averages = samples.tensors["averages"].numpy()[nominal]
        prototype_names = [PrototypeName(str(names[index])) for index in nominal]
        sets_alarm_levels = np.ones(len(nominal), bool)
        features = PooledFeatures(
            channels=averages,
            clean=vectors[nominal],
            names=prototype_names,
            recorded=sets_alarm_levels,
            faulty=faulty,
            corrupted=is_corrupted,
        )
        _, patch_count, channels = vectors.shape
        gate = Gate(GateSpec(channels, (1, patch_count), channel_dimensions=dimensions, patch_dimensions=dimensions))
        profile, gram = profile_of(gate, features)
        return cls(gate, profile.gate_inputs(gram), patches, branches, by_convolution)

    def forward(self, sensor: Tensors) -> Tensor:
        vectors = self._patches.vectors(sensor)
        averages = sensor["averages"] if "channel" in self._branches else torch.zeros_like(vectors[..., 0])
        weigh = self._weights_by_convolution if self.scales else self._weights_by_gains
        return self._patches.spread(weigh(averages, vectors), sensor)

    def _weights_by_convolution(self, averages: Tensor, vectors: Tensor) -> Tensor:
        """Return (N, C, P) weights for (N, C) averages and (N, C, P) patches, as the paper does."""
        places = self.gate.places(averages)
        by_channel, by_patch = self.gate.similarities(places, vectors, self._table, self._prototypes)
        channel_layer, patch_layer = self.scales
        return channel_layer(by_channel) * patch_layer(by_patch).mT

    def _weights_by_gains(self, averages: Tensor, vectors: Tensor) -> Tensor:
        """Return (N, C, P) weights as our gate does. No surprise comes from a branch that is turned off."""
        surprise = self.gate.surprise(averages, vectors, self._table, self._prototypes)
        if "channel" not in self._branches:
            surprise = surprise._replace(channels=torch.zeros_like(surprise.channels))
        if "patch" not in self._branches:
            # The sensor's uncertainty comes from the patches too. It multiplies the channels', so it is set to 1.
            surprise = surprise._replace(sensor=surprise.sensor + torch.inf, patches=torch.zeros_like(surprise.patches))
        weights, _ = self.gate.weigh(surprise, self._levels)
        return weights


class AfterFusion(Weighting):
    """One gate on the fused map. A crop has no place in the whole map, so each tile is a sample with one patch."""

    TILE_CELLS = 8

    def __init__(self, fused: Tensor, is_nominal: Tensor, dimensions: int) -> None:
        """Bundle the gate on crops' (N, C, H, W) fused features, given (N,) whether all their sensors were nominal."""
        super().__init__()
        tiles = self._tiles(fused)
        tile_count = len(tiles["averages"])
        crop_states = torch.where(is_nominal, int(SampleState.NOMINAL), int(SampleState.FAULTY))
        tiles["state"] = crop_states.repeat_interleave(tile_count // len(is_nominal))
        tiles["drive"] = torch.zeros(tile_count, dtype=torch.long)
        order = torch.randperm(tile_count)  # only the first tiles are bundled, and they should come from every crop
        shuffled = {name: tensor[order] for name, tensor in tiles.items()}
        samples = SensorSamples(shuffled, [TrainingDrive(context="all", name="")])
        self.inner = GateWeighting.bundled(samples, PatchSource(), dimensions)

    def forward(self, sensor: Tensors) -> Tensor:
        count, channels, rows, _ = sensor["features"].shape
        by_tile = self.inner(self._tiles(sensor["features"])).reshape(count, rows // self.TILE_CELLS, -1, channels)
        return functional.interpolate(by_tile.permute(0, 3, 1, 2), scale_factor=self.TILE_CELLS)

    def _tiles(self, fused: Tensor) -> Tensors:
        """Return the tensors of a sensor that has one sample, of one cell, for each tile of the maps."""
        means = functional.avg_pool2d(fused, self.TILE_CELLS).permute(0, 2, 3, 1).flatten(0, 2)
        return {"averages": means, FAULT_FEATURES: means[..., None], "patches": torch.zeros(len(means), 1, 1)}
