"""Images, grids and clouds as messages."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.messages.basics import pose
from hyperdum_ros.messages.typestore import make
from hyperdum_ros.rotations import to_quaternion

FLOAT32 = 7  # PointField.datatype


def image(head: Any, pixels: NDArray) -> Any:
    """BGR or grey bytes, or float32."""
    (height, width), data = pixels.shape[:2], np.ascontiguousarray(pixels).view(np.uint8).ravel()
    return make(
        "sensor_msgs/Image",
        header=head,
        height=height,
        width=width,
        encoding="bgr8" if pixels.ndim == 3 else "mono8" if pixels.dtype == np.uint8 else "32FC1",
        step=len(data) // height,
        data=data,
    )


def occupancy_grid(head: Any, values: NDArray, side_m: float, frame_from_ground: NDArray) -> Any:
    """Square `values` from 0 to 1, with rows along x, on the road around the origin."""
    corner = (frame_from_ground @ [-side_m / 2, -side_m / 2, 0, 1]).tolist()
    origin = pose(corner, orientation=to_quaternion(frame_from_ground[:3, :3]))
    info = make(
        "nav_msgs/MapMetaData", resolution=side_m / len(values), width=len(values), height=len(values), origin=origin
    )
    percent = np.minimum(np.round(100 * values.T), 98).astype(np.int8)  # RViz keeps 99 and 100 for obstacles
    return make("nav_msgs/OccupancyGrid", header=head, info=info, data=percent.ravel())


def point_cloud(head: Any, points: NDArray) -> Any:
    """A fourth column is the intensity."""
    fields = [
        make("sensor_msgs/PointField", name=name, offset=4 * i, datatype=FLOAT32, count=1)
        for i, name in enumerate((*"xyz", "intensity")[: points.shape[1]])
    ]
    sizes = {"height": 1, "width": len(points), "point_step": 4 * len(fields), "row_step": 4 * points.size}
    return make(
        "sensor_msgs/PointCloud2",
        header=head,
        fields=fields,
        data=np.frombuffer(points.astype("<f4").tobytes(), np.uint8),
        is_dense=True,
        **sizes,
    )
