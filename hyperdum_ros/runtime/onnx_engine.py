"""Runs a model with ONNX Runtime, on the CPU."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from hyperdum_ros.errors import EngineError, InputError
from hyperdum_ros.hdc.spec import PATCHES
from hyperdum_ros.runtime.background import Background
from hyperdum_ros.runtime.card import CARD, Step
from hyperdum_ros.runtime.engine import Inputs, Runner, on_host, run_steps
from hyperdum_ros.runtime.model import Model


def open_session(graph: bytes, threads: int) -> onnxruntime.InferenceSession:
    """Return a CPU session for a serialised ONNX graph."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Each graph has its own threads, which would otherwise spin on the cores that the next graph needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


class OnnxGraph:
    """Runs a session on inputs that are given in the graph's order."""

    def __init__(self, session: onnxruntime.InferenceSession) -> None:
        self._session = session
        self._input_names = [tensor.name for tensor in session.get_inputs()]

    def __call__(self, *inputs: NDArray) -> Sequence[NDArray]:
        return self._session.run(None, dict(zip(self._input_names, inputs, strict=True)))


class OnnxGate:
    """Runs an exported gate. Its output is bound to its input's memory, so the features are scaled in place."""

    def __init__(self, session: onnxruntime.InferenceSession, profile: Sequence[NDArray]) -> None:
        """Bind the gate's tables to the session once. `profile` holds them, as `Profile.gate_inputs` returns them."""
        self._session = session
        self._profile = profile  # the binding points into these arrays, so they must stay alive
        self._binding = session.io_binding()
        self._band_shape = session.get_inputs()[0].shape[1:]

        table, prototypes, levels = profile
        channel_count = len(table)
        patch_count = len(prototypes)
        self._reading_columns = PATCHES + patch_count + channel_count
        self._binding.bind_cpu_input("table", table)
        self._binding.bind_cpu_input("prototypes", prototypes)
        self._binding.bind_cpu_input("levels", levels)

    def __call__(self, features: NDArray, fault_features: NDArray | None = None) -> Sequence[NDArray]:
        """Return the weighted (N, C, H, W) features and the reading, as `Gate.forward` does."""
        bands = features.reshape(-1, *self._band_shape)
        sample_count = len(features) if fault_features is None else len(fault_features)
        reading = np.empty((sample_count, self._reading_columns), np.float32)
        self._binding.bind_cpu_input("bands", bands)
        if fault_features is not None:
            self._binding.bind_cpu_input("symptoms", fault_features)
        for name, array in (("weighted", bands), ("reading", reading)):
            self._binding.bind_output(name, "cpu", 0, np.float32, array.shape, array.ctypes.data)
        self._session.run_with_iobinding(self._binding)
        return bands.reshape(features.shape), reading


class OnnxEngine:
    """The engine for the CPU, and the reference against which the others are checked."""

    name = "onnxruntime"

    def __init__(self, model: Model, threads: int = 2) -> None:
        self.card = model.card
        self._folder = model.folder
        self._background = Background(threads)
        with ThreadPoolExecutor(max(threads, 1), "open") as pool:  # ONNX Runtime releases the GIL while it optimises
            opening = {step.name: pool.submit(_open_runner, model, step, threads) for step in model.card.steps}
        self.runners = {name: job.result() for name, job in opening.items()}

    def run(self, inputs: Inputs) -> dict[str, NDArray]:
        arrays = self._on_host(inputs)
        try:
            return run_steps(self.card, self.runners, arrays)
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise EngineError(f"The graphs in {self._folder} do not run as its {CARD} says: {error}") from error

    def _on_host(self, inputs: Inputs) -> dict[str, NDArray]:
        """Return the inputs as arrays. The first deferred one is made on a second thread, while this makes the rest."""
        deferred = [name for name, source in inputs.items() if not isinstance(source, np.ndarray)]
        if len(deferred) < 2:
            return on_host(inputs)
        others = dict(inputs)
        first = self._background.start(on_host, {deferred[0]: others.pop(deferred[0])})
        return on_host(others) | first()


def _open_runner(model: Model, step: Step, threads: int) -> Runner:
    try:
        session = open_session(model.graph(step), threads)
        return OnnxGate(session, model.gate_inputs(step)) if step.gate else OnnxGraph(session)
    except InputError:
        raise
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise EngineError(f"{model.folder / step.name}.onnx does not load: {error}") from error
