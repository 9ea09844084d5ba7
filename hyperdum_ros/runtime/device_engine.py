"""Buffers, uploads and CUDA graphs, shared by the PyTorch and TensorRT engines."""

from collections.abc import Callable, Mapping
from itertools import chain, islice

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hyperdum_ros.runtime.card import Card
from hyperdum_ros.runtime.engine import Inputs, Runner, run_steps

MAX_PLANS = 16  # a rig needs a new one only when a camera first appears, or its scans double in size
WARM_UP_RUNS = 2  # compiling, tuning and allocating cannot be captured


class Plan:
    """One frame's work on inputs of fixed shapes. On a GPU it is a single CUDA graph."""

    def __init__(
        self, parts: list[NDArray], work: Callable[[list[Tensor]], dict[str, Tensor]], device: torch.device
    ) -> None:
        cuda = device.type == "cuda"
        self._work = work
        self._host = [torch.empty(part.shape, dtype=getattr(torch, part.dtype.name), pin_memory=cuda) for part in parts]
        self._device = [buffer.to(device) for buffer in self._host]
        self._constants: list[NDArray | None] = [None] * len(parts)
        self._graph = None
        if cuda:
            self._upload(parts)
            for _ in range(WARM_UP_RUNS):
                outputs = work(self._device)
            self._results = {
                name: torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True) for name, tensor in outputs.items()
            }
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph, stream=torch.cuda.current_stream(), capture_error_mode="thread_local"):
                self._outputs = work(self._device)

    def run(self, parts: list[NDArray]) -> dict[str, NDArray]:
        self._upload(parts)
        if self._graph is None:
            return {name: tensor.numpy() for name, tensor in self._work(self._device).items()}
        self._graph.replay()
        for name, tensor in self._outputs.items():
            self._results[name].copy_(tensor, non_blocking=True)
        torch.cuda.current_stream().synchronize()
        return {name: tensor.numpy().copy() for name, tensor in self._results.items()}

    def _upload(self, parts: list[NDArray]) -> None:
        for index, part in enumerate(parts):
            if part is not self._constants[index]:
                np.copyto(self._host[index].numpy(), part)
                self._device[index].copy_(self._host[index], non_blocking=True)
                # A message's buffer may be read-only to us and still change, but it is never an array's own.
                self._constants[index] = part if part.flags.owndata and not part.flags.writeable else None


class DeviceEngine:
    def __init__(self, name: str, card: Card, runners: Mapping[str, Runner], device: torch.device) -> None:
        self.name, self._card, self._runners, self._device = name, card, runners, device
        self._plans: dict[tuple[object, ...], Plan] = {}
        self._blanks: dict[int, NDArray] = {}
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        if self._stream:
            self._stream.wait_stream(torch.cuda.current_stream(device))  # on which the weights went up

    def run(self, inputs: Inputs) -> dict[str, NDArray]:
        groups = [[source] if isinstance(source, np.ndarray) else source.parts() for source in inputs.values()]
        parts = [self._filled(index, part) for index, part in enumerate(chain(*groups))]
        counts, card, runners = [len(group) for group in groups], self._card, self._runners

        # It must not hold `self`: in a cycle, a dead CUDA graph could be collected during another one's capture.
        def work(uploaded: list[Tensor]) -> dict[str, Tensor]:
            rest, tensors = iter(uploaded), {}
            for (name, source), count in zip(inputs.items(), counts, strict=True):
                own = list(islice(rest, count))
                tensors[name] = own[0] if isinstance(source, np.ndarray) else source.on_device(own)
            outputs = run_steps(card, runners, tensors)
            return {name: tensor.float().contiguous() for name, tensor in outputs.items()}

        key = (*inputs, *((part.shape, part.dtype) for part in parts))
        with torch.no_grad(), torch.cuda.stream(self._stream):
            self._plans[key] = plan = self._plans.pop(key, None) or Plan(parts, work, self._device)
            if len(self._plans) > MAX_PLANS:
                del self._plans[next(iter(self._plans))]
            return plan.run(parts)

    def _filled(self, index: int, part: NDArray) -> NDArray:
        """Zeros of its last shape stand in for an empty part, so that a sensor that drops out needs no new plan."""
        if not part.size:
            return self._blanks.get(index, part)
        if index not in self._blanks or self._blanks[index].shape != part.shape:
            self._blanks[index] = np.zeros(part.shape, part.dtype)
            self._blanks[index].flags.writeable = False
        return part
