"""Lower the weight of a sensor in which a check has found a fault, as its gate would at that uncertainty."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from hyperdum_ros.frame import Finding
from hyperdum_ros.hdc.spec import mean_weight_at
from hyperdum_ros.runtime.engine import NO_LIMITS, limits_name
from hyperdum_ros.runtime.model import WEIGHTS, Model, read_arrays
from hyperdum_ros.runtime.shapes import Shapes, check_shapes


def _read_only(path: Path, names: Iterable[str]) -> dict[str, NDArray]:
    """Return those of the named arrays that a safetensors file has, and read none of its others."""
    try:
        with safe_open(path, "numpy") as file:
            return {name: file.get_tensor(name) for name in set(names) & set(file.keys())}
    except (OSError, SafetensorError, KeyError, TypeError):
        return read_arrays(path)  # which says what is wrong with the file


class WeightLimits:
    """Turns findings into the engine's inputs that limit each gate's weights."""

    def __init__(self, model: Model[Any]) -> None:
        shapes: Shapes = {f"{step.name}.gains": (3, step.gate.channels) for step in model.card.steps if step.gate}
        stored = _read_only(model.folder / WEIGHTS, shapes)
        check_shapes(model.folder / WEIGHTS, stored, shapes)
        self._gains = {name.removesuffix(".gains"): np.abs(stored[name]) for name in shapes}

    def inputs(self, slots: Iterable[tuple[str, str, int]], findings: Mapping[str, Finding]) -> dict[str, NDArray]:
        """Return the highest mean weight of each gate's rows. `slots` give each sensor's topic, gate and row."""
        limits = dict.fromkeys(self._gains, NO_LIMITS)
        for topic, gate, row in slots:
            if topic in findings and gate in limits:
                weight = mean_weight_at(self._gains[gate], findings[topic].uncertainty)
                limits[gate] = limits[gate].copy()
                limits[gate][row] = min(limits[gate][row], weight)  # several sensors may share a row
        return {limits_name(gate): rows for gate, rows in limits.items()}
