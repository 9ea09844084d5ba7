"""The topics that a result goes to: the same from the node and in a replay's bag."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from hyperdum_ros.frame import Result
from hyperdum_ros.messages.basics import Make, header
from hyperdum_ros.messages.detections import detection_array
from hyperdum_ros.messages.diagnostics import uncertainty_array
from hyperdum_ros.messages.markers import marker_array
from hyperdum_ros.messages.names import sensor_names

NODE_NAME = "hyperdum"


def outputs(make: Make, result: Result) -> Iterator[tuple[str, Callable[[], Any]]]:
    """Each topic under the node's name, and a function that makes its message if someone listens."""
    head = header(make, result.stamp_ns, result.frame_id)
    if result.detections is not None:
        yield "detections", partial(detection_array, make, head, result.detections)
    yield "uncertainty", partial(uncertainty_array, make, head, result)
    for topic, name in sensor_names(result.sensors).items():
        yield f"uncertainty/{name}", partial(make, "std_msgs/Float32", data=result.sensors[topic].uncertainty)
    yield "markers", partial(marker_array, make, head, result)
