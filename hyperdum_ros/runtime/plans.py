"""Plans: one frame's work on inputs of fixed shapes, which on a GPU is a single CUDA graph."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hyperdum_ros.runtime.engine import Runner

WARM_UP_RUNS = 2  # before a capture, since compiling, tuning and allocating cannot be captured


class BufferSpec(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype

    @classmethod
    def of(cls, part: NDArray | Tensor) -> Self:
        """Return the spec of a buffer that fits the array or tensor exactly."""
        if isinstance(part, Tensor):
            return cls(tuple(part.shape), np.dtype(str(part.dtype).removeprefix("torch.")))
        return cls(part.shape, part.dtype)


class DeviceOutput(NamedTuple):
    tensor: Tensor
    used_rows: Tensor | None = None  # if only so many along its second dimension are to be downloaded


class Buffer:
    """An input's tensor on the device, and the pinned memory through which it is uploaded. Spare rows hold NaN."""

    def __init__(self, spec: BufferSpec, device: torch.device) -> None:
        self.spec = spec
        dtype = getattr(torch, spec.dtype.name)
        self._pinned = torch.empty(spec.shape, dtype=dtype, pin_memory=device.type == "cuda")
        self._host = self._pinned.numpy().reshape(-1)
        self.tensor = self._pinned.to(device)
        self._constant: NDArray | None = None  # the latest upload, if it cannot change
        self._used_size = self._host.size  # all elements from here on are NaN

    def upload(self, part: NDArray | Tensor) -> None:
        """Start copying an array to the device, unless it is a constant that is there already."""
        if isinstance(part, Tensor):
            self.tensor.copy_(part)
            self._constant = None
            return
        if part is self._constant:
            return
        np.copyto(self._host[: part.size].reshape(part.shape), part)
        if part.size < self._used_size:
            self._host[part.size : self._used_size] = np.nan
        self.tensor.copy_(self._pinned, non_blocking=True)

        # A view of a message's buffer may be read-only and still change, but such a view never owns its data.
        is_constant = part.flags.owndata and not part.flags.writeable
        self._constant = part if is_constant else None
        self._used_size = part.size


class StreamScheduler:
    """Runs each step on its own CUDA stream, so that the sensors are processed side by side.

    With no `streams`, as on the CPU, it simply runs each step.
    """

    def __init__(self, streams: Mapping[str, torch.cuda.Stream] | None) -> None:
        self._streams = streams
        # Each step's inputs and outputs, with its stream. Holding the tensors also keeps their memory from being
        # reused while another stream reads it.
        self._launched: list[tuple[list[Tensor], torch.cuda.Stream]] = []

    def run(self, name: str, runner: Runner, *inputs: Tensor) -> Sequence[Tensor]:
        """Run a step after those that made its inputs, and after those that read them, since a gate overwrites them."""
        if self._streams is None:
            return runner(*inputs)
        stream = self._streams[name]
        stream.wait_stream(torch.cuda.current_stream())
        for earlier_tensors, earlier_stream in self._launched:
            shares_a_tensor = any(tensor is needed for tensor in earlier_tensors for needed in inputs)
            if shares_a_tensor:
                stream.wait_stream(earlier_stream)
        with torch.cuda.stream(stream):
            outputs = runner(*inputs)
        self._launched.append(([*inputs, *outputs], stream))
        return outputs

    def join(self) -> None:
        """Make the current stream wait for every step."""
        for _, stream in self._launched:
            torch.cuda.current_stream().wait_stream(stream)


class Plan:
    """Input buffers of fixed shapes, and the work to do on them.

    On a GPU, the first run captures the work as a graph, if it `is_capturable`.
    """

    def __init__(
        self,
        specs: Sequence[BufferSpec],
        work: Callable[[list[Tensor]], dict[str, DeviceOutput]],
        device: torch.device,
        is_capturable: bool = True,
    ) -> None:
        self._work = work
        self._captures = is_capturable and device.type == "cuda"
        self._buffers = [Buffer(spec, device) for spec in specs]
        self._graph: torch.cuda.CUDAGraph | None = None

    def run(self, parts: Sequence[NDArray | Tensor]) -> dict[str, NDArray]:
        """Upload one array to each buffer, do the work, and return its outputs."""
        for buffer, part in zip(self._buffers, parts, strict=True):
            buffer.upload(part)
        if not self._captures:
            return _download(self._run_eagerly())

        if self._graph is None:
            self._graph = self._capture()
        self._graph.replay()
        return _download(self._graph_outputs)

    def _run_eagerly(self) -> dict[str, DeviceOutput]:
        return self._work([buffer.tensor for buffer in self._buffers])

    def _capture(self) -> torch.cuda.CUDAGraph:
        """Return the work as a CUDA graph, each replay of which overwrites `_graph_outputs`."""
        for _ in range(WARM_UP_RUNS):
            self._run_eagerly()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=torch.cuda.current_stream(), capture_error_mode="thread_local"):
            self._graph_outputs = self._run_eagerly()
        return graph


def _download(outputs: Mapping[str, DeviceOutput]) -> dict[str, NDArray]:
    """Wait for the outputs, and return them as arrays.

    They are not in pinned memory. If that were freed during a later capture, it would put an event into the graph.
    """
    arrays = {}
    for name, (tensor, used_rows) in outputs.items():
        if used_rows is not None:
            tensor = tensor[:, : int(used_rows)]
        arrays[name] = tensor.cpu().numpy()
    return arrays
