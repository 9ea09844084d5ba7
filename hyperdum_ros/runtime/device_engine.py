"""The engine that PyTorch and TensorRT share. It keeps one plan for each set of input shapes."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hyperdum_ros.runtime.card import Card
from hyperdum_ros.runtime.engine import DeferredInput, Inputs, Reduction, Runner, ragged_names, run_steps
from hyperdum_ros.runtime.plans import Buffer, BufferSpec, DeviceOutput, Plan, StreamScheduler

MAX_PLANS = 16  # a rig needs a new one only for each size of scan, in powers of two
MIN_CAPACITY_POINTS = 1 << 15


class PlanKey(NamedTuple):
    """What a plan is made for."""

    specs: tuple[tuple[str, BufferSpec], ...]  # of each input's buffer, by name
    reductions: tuple[tuple[str, Reduction], ...]


class DeviceEngine:
    """Uploads a frame's inputs to a PyTorch device, and runs a card's steps there with the given runners."""

    def __init__(
        self, name: str, card: Card, runners: Mapping[str, Runner], device: torch.device, is_capturable: bool = True
    ) -> None:
        self.name = name
        self._is_capturable = is_capturable
        self._card = card
        self._runners = runners
        self._device = device
        self._plans: dict[PlanKey, Plan] = {}  # the least recently used comes first
        self._part_buffers: dict[tuple[str, int], Buffer] = {}  # by the input's name and the part's index
        self._main_stream: torch.cuda.Stream | None = None
        self._step_streams: Mapping[str, torch.cuda.Stream] | None = None
        if device.type == "cuda":
            self._main_stream = torch.cuda.Stream(device)
            self._step_streams = defaultdict[str, torch.cuda.Stream](partial(torch.cuda.Stream, device))
            self._main_stream.wait_stream(torch.cuda.current_stream(device))  # the weights were uploaded on that one

    def run(self, inputs: Inputs) -> dict[str, NDArray]:
        return self.run_reduced(inputs, reductions={})

    def run_reduced(self, inputs: Inputs, reductions: Mapping[str, Reduction]) -> dict[str, NDArray]:
        with torch.no_grad(), torch.cuda.stream(self._main_stream):
            parts = {name: self._part(name, source) for name, source in inputs.items()}
            key = self._choose_plan(parts, ragged_names(inputs), reductions)
            plan = self._plans.pop(key, None)
            if plan is None:
                work = partial(_run_on_device, self._card, self._runners, self._step_streams, inputs, reductions)
                plan = Plan([spec for _, spec in key.specs], work, self._device, self._is_capturable)
            self._plans[key] = plan
            if len(self._plans) > MAX_PLANS:
                oldest_key = next(iter(self._plans))
                del self._plans[oldest_key]
            return plan.run(list(parts.values()))

    def _part(self, name: str, source: DeferredInput | NDArray) -> NDArray | Tensor:
        """Return what a plan takes for one input."""
        if isinstance(source, np.ndarray):
            return source
        if source.ragged:
            (points,) = source.parts()
            return points
        # This is made outside the plan, so a camera that appears, drops out or changes its size needs no new one.
        uploaded = [self._upload((name, index), part) for index, part in enumerate(source.parts())]
        (tensor,) = source.on_device(*uploaded)
        return tensor

    def _choose_plan(
        self, parts: Mapping[str, NDArray | Tensor], ragged: Collection[str], reductions: Mapping[str, Reduction]
    ) -> PlanKey:
        """Return the key of the smallest plan that holds the parts, or a new key. A scan that fades keeps its plan."""
        specs = {name: BufferSpec.of(part) for name, part in parts.items()}
        for name in ragged:
            point_count, *row_shape = specs[name].shape
            capacity = max(1 << (point_count - 1).bit_length(), MIN_CAPACITY_POINTS)
            specs[name] = specs[name]._replace(shape=(capacity, *row_shape))
        wanted = PlanKey(tuple(specs.items()), tuple(reductions.items()))
        if wanted in self._plans:
            return wanted
        large_enough = [key for key in self._plans if _holds(key, wanted, ragged)]
        return min(large_enough, key=lambda key: [spec.shape for _, spec in key.specs], default=wanted)

    def _upload(self, key: tuple[str, int], part: NDArray) -> Tensor:
        spec = BufferSpec.of(part)
        if key not in self._part_buffers or self._part_buffers[key].spec != spec:
            self._part_buffers[key] = Buffer(spec, self._device)
        self._part_buffers[key].upload(part)
        return self._part_buffers[key].tensor


def _holds(key: PlanKey, wanted: PlanKey, ragged: Collection[str]) -> bool:
    """Tell whether a plan is the wanted one but for spare rows in its ragged inputs."""
    if key.reductions != wanted.reductions or list(dict(key.specs)) != list(dict(wanted.specs)):
        return False
    for (name, spec), (_, wanted_spec) in zip(key.specs, wanted.specs, strict=True):
        has_spare_rows = name in ragged and spec.shape[0] > wanted_spec.shape[0]
        if spec != wanted_spec and not has_spare_rows:
            return False
    return True


def _run_on_device(
    card: Card,
    runners: Mapping[str, Runner],
    streams: Mapping[str, torch.cuda.Stream] | None,
    inputs: Inputs,
    reductions: Mapping[str, Reduction],
    uploaded: list[Tensor],
) -> dict[str, DeviceOutput]:
    """Make the ragged inputs, run the steps, and return the outputs or their reductions in contiguous float32.

    This is not a method, because a plan would then be in a reference cycle with its engine. The garbage collector
    could then free a dead CUDA graph while another is being captured.
    """
    scheduler = StreamScheduler(streams)
    tensors = {}
    for (name, source), tensor in zip(inputs.items(), uploaded, strict=True):
        if not isinstance(source, np.ndarray) and source.ragged:
            (tensor,) = scheduler.run(name, source.on_device, tensor)
        tensors[name] = tensor

    step_outputs = run_steps(card, runners, tensors, scheduler.run)
    scheduler.join()
    outputs = {}
    for name, tensor in step_outputs.items():
        tensor = tensor.to(torch.float32, memory_format=torch.contiguous_format).contiguous()
        outputs[name] = DeviceOutput(*reductions[name](tensor)) if name in reductions else DeviceOutput(tensor)
    return outputs
