"""A gate on one tensor of a user's network, whatever the tensor's size and layout."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, Self, get_args

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from hyperdum_ros.hdc import cpu_passes
from hyperdum_ros.hdc.gate import Gate
from hyperdum_ros.hdc.prototypes import SUM_FIELDS, Profile, PrototypeName
from hyperdum_ros.hdc.spec import GateSpec
from hyperdum_ros.hdc.validation import nominal_profile

FeatureLayout = Literal["auto", "channels_first", "channels_last"]
KEPT = 1024  # the most samples that are kept of a context; if there are more, evenly spaced ones are chosen
PROFILE_FIELDS = (*SUM_FIELDS, "levels")


class Tap(nn.Module):
    """A gate with its prototypes, and the samples from which they were bundled.

    Its `gate` is None until it has prototypes, and its features then pass untouched.
    """

    table: Tensor
    prototypes: Tensor
    levels: Tensor

    def __init__(self, patches: tuple[int, int], dimensions: int, layout: FeatureLayout) -> None:
        super().__init__()
        if layout not in get_args(FeatureLayout):
            raise ValueError(f"The layout is '{layout}'. Use one of {', '.join(get_args(FeatureLayout))}.")
        self.patches = patches
        self.dimensions = dimensions
        self.layout = layout
        self.gate: Gate | None = None
        self.samples: dict[str, NDArray] = {}  # (N, P, C) nominal patch averages, by context
        self.faults: NDArray | None = None  # (F, P, C) faulty patch averages
        self._scale_on_cpu = cpu_passes.Scaler()

    def maps(self, features: Tensor) -> Tensor:
        """Return a (batch, channels, height, width) view of the features. Tokens and vectors have a height of 1."""
        if not 2 <= features.dim() <= 4:
            raise ValueError(f"A gate needs features of 2 to 4 axes, and these are {tuple(features.shape)}.")
        if self._channels_last(features):
            features = features.movedim(features.dim() - 1, 1)
        if features.dim() == 2:
            return features[:, :, None, None]
        if features.dim() == 3:
            return features.unsqueeze(2)
        return features

    def pool(self, maps: Tensor) -> Tensor:
        """Return the (batch, channels, patches) averages in float32. Patches share cells if a side has too few."""
        rows, columns = patch_grid(self.patches, height=maps.shape[2])
        height, width = maps.shape[2:]
        with torch.autocast(maps.device.type, enabled=False):
            row_averaging = averaging_matrix(rows, height, maps.device)
            by_column = maps.float() @ averaging_matrix(columns, width, maps.device).T
            return (row_averaging @ by_column).flatten(2)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the weighted features, in their own type and layout, and the gate's reading."""
        assert self.gate is not None
        maps = self.maps(features)
        rows, columns = patch_grid(self.patches, height=maps.shape[2])
        is_streamed = cpu_passes.can_stream(maps, rows, columns)
        pooled = cpu_passes.pool(maps, rows, columns) if is_streamed else self.pool(maps.detach())
        with torch.autocast(maps.device.type, enabled=False):
            surprise = self.gate.surprise(pooled.mean(2), pooled, self.table, self.prototypes)
            weights, reading = self.gate.weigh(surprise, self.levels)

        weights = weights.to(maps.dtype).reshape(-1, self.gate.spec.channels, rows, columns)
        if is_streamed:
            return self._shaped_like(features, self._scale_on_cpu(maps, weights)), reading
        weights = weights.index_select(3, patch_of_cells(columns, maps.shape[3], maps.device))
        weights = weights.index_select(2, patch_of_cells(rows, maps.shape[2], maps.device))
        return self._shaped_like(features, maps * weights), reading.detach()

    def add_nominal(self, context: str, patches: NDArray, device: torch.device) -> None:
        """Add (N, P, C) nominal patch averages to a context, and fit everything again but the learned gains."""
        self.samples[context] = _merged_samples(self.samples.get(context), patches)
        self._refit(device)

    def add_faulty(self, patches: NDArray, device: torch.device) -> None:
        """Add (F, P, C) faulty patch averages, and fit everything again but the learned gains."""
        self.faults = _merged_samples(self.faults, patches)
        self._refit(device)

    def to_arrays(self) -> dict[str, NDArray]:
        """Return the arrays to save, of which there are none without a gate."""
        if self.gate is None:
            return {}
        arrays = {name: tensor.numpy(force=True) for name, tensor in self.gate.state_dict().items()}
        arrays |= {name: getattr(self.profile, name) for name in PROFILE_FIELDS}
        arrays["gram"] = self.gram
        for number, samples in enumerate(self.samples.values()):
            arrays[f"samples.{number}"] = samples
        if self.faults is not None:
            arrays["faults"] = self.faults
        return arrays

    def restore(
        self, arrays: Mapping[str, NDArray], contexts: Sequence[str], device: str | torch.device, earlier: Gate | None
    ) -> None:
        """Load what `to_arrays` gave. An `earlier` gate of the same size is reused, as an optimiser may hold it."""
        gate = self._new_gate(channels=len(arrays["mean"]))
        if earlier is not None and earlier.spec == gate.spec:
            gate = earlier
        gate.load_state_dict({name: torch.tensor(arrays[name]) for name in gate.state_dict()})
        names = tuple(PrototypeName(context) for context in contexts)
        profile = Profile(names=names, **{name: arrays[name] for name in PROFILE_FIELDS})
        self._install(gate.to(device), profile, arrays["gram"])
        self.samples = {context: arrays[f"samples.{number}"] for number, context in enumerate(contexts)}
        self.faults = arrays.get("faults")

    def _refit(self, device: torch.device) -> None:
        patches = np.concatenate(list(self.samples.values()))
        names = []
        for context, samples in self.samples.items():
            names += [PrototypeName(context)] * len(samples)
        gate = self.gate or self._new_gate(channels=patches.shape[2]).to(device)
        profile, gram = nominal_profile(gate, patches, names, self.faults)
        self._install(gate, profile, gram)

    def _new_gate(self, channels: int) -> Gate:
        return Gate(GateSpec(channels, self.patches, patch_dimensions=self.dimensions))

    def _install(self, gate: Gate, profile: Profile, gram: NDArray) -> None:
        self.gate = gate
        self.profile = profile
        self.gram = gram
        for name, array in profile.gate_inputs(gram)._asdict().items():
            self.register_buffer(name, torch.tensor(array, device=gate.mean.device), persistent=False)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Follow a parent module to another device, but stay in float32 when the parent changes its type."""

        def keeping_type(tensor: Tensor) -> Tensor:
            converted = fn(tensor)
            return converted if converted.dtype == tensor.dtype else tensor.to(converted.device)

        return super()._apply(keeping_type, recurse)

    def _shaped_like(self, features: Tensor, maps: Tensor) -> Tensor:
        """Return maps in the shape and layout of the features, which undoes `self.maps`."""
        last_axis = features.dim() - 1
        if features.dim() < 4:
            maps = maps.flatten(last_axis)
        return maps.movedim(1, last_axis) if self._channels_last(features) else maps

    def _channels_last(self, features: Tensor) -> bool:
        return self.layout == "channels_last" or (self.layout == "auto" and features.dim() == 3)


def _merged_samples(earlier: NDArray | None, new: NDArray) -> NDArray:
    """Return the earlier samples and the finite new ones, thinned out evenly if there are too many."""
    samples = new[np.isfinite(new).all((1, 2))]
    if earlier is not None:
        samples = np.concatenate([earlier, samples])
    chosen = np.linspace(0, len(samples) - 1, min(len(samples), KEPT))
    return samples[chosen.round().astype(int)]


def patch_grid(patches: tuple[int, int], height: int) -> tuple[int, int]:
    """Return the rows and columns of patches on a map. A map of one row has them all side by side."""
    rows, columns = patches
    return (1, rows * columns) if height == 1 else (rows, columns)


def patch_of_cells(patch_count: int, cell_count: int, device: torch.device) -> Tensor:
    """Return the (cell_count,) index of each cell's patch, along one side of a map."""
    return torch.div(torch.arange(cell_count, device=device) * patch_count, cell_count, rounding_mode="floor")


def averaging_matrix(patch_count: int, cell_count: int, device: torch.device) -> Tensor:
    """Return the (patch_count, cell_count) matrix that averages each patch's cells, along one side of a map."""
    patches = torch.arange(patch_count, device=device)[:, None]
    cells = torch.arange(cell_count, device=device)
    owns_cell = patch_of_cells(patch_count, cell_count, device) == patches
    # With more patches than cells, some own no cell. Each then also takes the cell in which it starts.
    starts_in_cell = cells == torch.div(patches * cell_count, patch_count, rounding_mode="floor")
    is_averaged = owns_cell | (starts_in_cell & (cell_count < patch_count))
    return is_averaged.float() / is_averaged.float().sum(1, keepdim=True)
