"""Uncertainty as diagnostic_msgs."""

from collections.abc import Mapping
from typing import Any

from hyperdum_ros.frame import Result, SensorHealth
from hyperdum_ros.messages.typestore import make

OK, WARN, ERROR = range(3)
LEVELS = {"ok": OK, "degraded": WARN, "missing": ERROR}


def status(level: int, name: str, text: str, values: Mapping[str, object]) -> Any:
    pairs = [
        make("diagnostic_msgs/KeyValue", key=key, value=f"{value:.4f}" if isinstance(value, float) else str(value))
        for key, value in values.items()
    ]
    return make("diagnostic_msgs/DiagnosticStatus", level=level, name=name, message=text, values=pairs)


def sensor_values(health: SensorHealth) -> dict[str, object]:
    return {
        "uncertainty": health.uncertainty,
        "weight": health.weight,
        "state": health.state,
        "context": health.context or "",
        "cause": health.cause or "",
    }


def uncertainty_array(head: Any, result: Result) -> Any:
    """One status for each sensor, named by its topic. Then one for each detection, named detection/ID."""
    sensors = [status(LEVELS[h.state], topic, h.state, sensor_values(h)) for topic, h in result.sensors.items()]
    boxes = [status(OK, f"detection/{index}", "", box.uncertainty) for index, box in enumerate(result.detections or [])]
    return make("diagnostic_msgs/DiagnosticArray", header=head, status=sensors + boxes)
