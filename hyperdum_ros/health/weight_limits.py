"""Lower the weight of a sensor in which a check has found a fault, as its gate would at that uncertainty."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.frame import Finding
from hyperdum_ros.hdc.spec import mean_weight_at
from hyperdum_ros.runtime.engine import NO_LIMITS, limits_name
from hyperdum_ros.runtime.model import WEIGHTS, Model, read_arrays
from hyperdum_ros.runtime.shapes import Shapes, check_shapes


class WeightLimits:
    """Turns findings into the engine's inputs that limit each gate's weights."""

    def __init__(self, model: Model[Any]) -> None:
        stored = read_arrays(model.folder / WEIGHTS)
        shapes: Shapes = {f"{step.name}.gains": (3, step.gate.channels) for step in model.card.steps if step.gate}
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
