"""What all engines share. An engine knows no sensor and no task: it runs a card's steps on named tensors."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.hdc.spec import MIN_WEIGHT, WEIGHT, limit_factors
from hyperdum_ros.runtime.card import Card

type Runner = Callable[..., Sequence[Any]]  # runs one step: takes its input tensors, and returns its outputs
type Launch = Callable[..., Sequence[Any]]  # takes a step's name, its runner and its input tensors, and runs it

MAX_GATE_ROWS = 256  # far more sensors than one gate ever serves
NO_LIMITS = np.ones(MAX_GATE_ROWS, np.float32)
NO_LIMITS.flags.writeable = False  # so that an engine uploads it only once


class DeferredInput(Protocol):
    """An input that is expensive to make, so that a GPU engine makes it on the device from smaller parts."""

    @property
    def ragged(self) -> bool:
        """Whether its only part is a list of points, which the engine may pad with rows of NaN."""

    def on_host(self) -> NDArray:
        """Return the input, made on the CPU."""

    def parts(self) -> list[NDArray]:
        """Return the arrays to upload. A read-only one is constant and is uploaded once. An empty one is absent."""

    def on_device(self, *parts: Any) -> Sequence[Any]:
        """Return the input, made from the uploaded parts, as a sequence of one tensor.

        For a ragged input, the work is captured in a CUDA graph, so it must not branch on the points' values. Any other
        is made before the graph runs, so its parts may change their sizes from frame to frame.
        """


type Inputs = Mapping[str, DeferredInput | NDArray]
# Takes an output on the device. Returns a (1, rows, columns) tensor of a fixed shape, and a tensor that counts how many
# of its first rows are in use. The work is captured in a CUDA graph, so it must not branch on the output's values.
type Reduction = Callable[[Any], tuple[Any, Any]]


class Engine(Protocol):
    name: str

    def run(self, inputs: Inputs) -> dict[str, NDArray]:
        """Run the card's steps, and return its outputs by name."""


@runtime_checkable
class ReducingEngine(Engine, Protocol):
    """An engine whose outputs must be downloaded, and which makes a plan for each set of input shapes."""

    def run_reduced(self, inputs: Inputs, reductions: Mapping[str, Reduction]) -> dict[str, NDArray]:
        """Do as `run` does. Of an output that has a reduction, return only the reduction's rows that are in use."""


class LimitingGate(ABC):
    """A gate's runner that can apply limits to its weights as it scales the features."""

    @abstractmethod
    def __call__(self, *inputs: Any, limits: Any = None) -> Sequence[Any]:
        """Return the gate's outputs, as `limit_weights` would leave them if there are `limits`."""


def on_host(inputs: Inputs) -> dict[str, NDArray]:
    """Return the inputs as arrays, making the deferred ones on the CPU."""
    return {name: source if isinstance(source, np.ndarray) else source.on_host() for name, source in inputs.items()}


def ragged_names(inputs: Inputs) -> list[str]:
    """Return the names of the inputs that are made from any number of points."""
    return [name for name, source in inputs.items() if not isinstance(source, np.ndarray) and source.ragged]


def limits_name(gate: str) -> str:
    """Return the name of the optional input, shaped like `NO_LIMITS`, that limits the mean weight of a gate's rows."""
    return f"{gate}.limits"


def _run_at_once(name: str, runner: Runner, *inputs: Any) -> Sequence[Any]:
    return runner(*inputs)


def run_steps(
    card: Card, runners: Mapping[str, Runner], inputs: Mapping[str, Any], launch: Launch = _run_at_once
) -> dict[str, Any]:
    """Run the card's steps in order, and return those of its outputs that were made.

    A step that lacks an input is skipped, so a sensor that a rig does not have costs nothing.
    """
    tensors = dict(inputs)
    for step in card.steps:
        if all(name in tensors for name in step.inputs):
            step_inputs = [tensors[name] for name in step.inputs]
            runner = runners[step.name]
            limits = tensors.get(limits_name(step.name), NO_LIMITS)
            if limits is not NO_LIMITS:
                runner = partial(_run_with_limits, runner, limits)
            outputs = launch(step.name, runner, *step_inputs)
            tensors.update(zip(step.outputs, outputs, strict=True))
    return {name: tensors[name] for name in card.outputs if name in tensors}


def _run_with_limits(gate: Runner, limits: Any, *inputs: Any) -> Sequence[Any]:
    if isinstance(gate, LimitingGate):
        return gate(*inputs, limits=limits)
    weighted, reading = gate(*inputs)
    return limit_weights(weighted, reading, limits)


def limit_weights(weighted: Any, reading: Any, limits: Any) -> Sequence[Any]:
    """Scale a gate's outputs in place, so that no row's mean weight is above its limit. It suits NumPy and PyTorch."""
    factors = limit_factors(reading[:, WEIGHT], limits[: len(reading)])
    factor_by_map = factors
    if len(weighted) < len(reading):  # several lidars share one map, which has the lowest of their weights
        weights = reading[:, WEIGHT].clip(min=MIN_WEIGHT)
        factor_by_map = (weights * factors).min() / weights.min()
    reading[:, WEIGHT] *= factors
    weighted *= factor_by_map.reshape(-1, 1, 1, 1)
    return weighted, reading
