"""Write arrays as images, occupancy grids, laser scans and point clouds."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.messages.basics import pose
from hyperdum_ros.messages.typestore import make
from hyperdum_ros.rotations import rigid, to_quaternion
from hyperdum_ros.scene_types import Grid

FLOAT32 = 7  # PointField.datatype
FLOAT32_BYTES = 4
POINT_FIELDS = ("x", "y", "z", "intensity")
MAX_OCCUPANCY = 98  # RViz keeps the colours of 99 and 100 for obstacles


def image(head: Any, pixels: NDArray) -> Any:
    """Return an Image of (height, width, 3) uint8 BGR, or of (height, width) uint8 or float32."""
    height, width = pixels.shape[:2]
    data = np.ascontiguousarray(pixels).view(np.uint8).ravel()
    return make(
        "sensor_msgs/Image",
        header=head,
        height=height,
        width=width,
        encoding=_encoding_of(pixels),
        step=len(data) // height,
        data=data,
    )


def occupancy_grid(head: Any, grid: Grid) -> Any:
    rows, columns = grid.cells.shape
    corner = grid.frame_from_grid[:3, 3].tolist()
    origin = pose(corner, orientation=to_quaternion(grid.frame_from_grid[:3, :3]))
    info = make("nav_msgs/MapMetaData", resolution=grid.resolution_m, width=columns, height=rows, origin=origin)
    return make("nav_msgs/OccupancyGrid", header=head, info=info, data=grid.cells.ravel())


def heat_grid(head: Any, values: NDArray, side_m: float, frame_from_ground: NDArray) -> Any:
    """Return an OccupancyGrid on the road around the origin, of (N, N) values from 0 to 1 with rows along x."""
    percent = np.minimum(np.round(100 * values.T), MAX_OCCUPANCY).astype(np.int8)
    ground_from_grid = rigid(np.eye(3), [-side_m / 2, -side_m / 2, 0])
    return occupancy_grid(head, Grid(percent, side_m / len(values), frame_from_ground @ ground_from_grid))


def laser_scan(head: Any, ranges_m: NDArray, max_range_m: float) -> Any:
    """Return a LaserScan with a ray through the middle of each of the equal sectors, which start at -180°."""
    sector = 2 * np.pi / len(ranges_m)
    return make(
        "sensor_msgs/LaserScan",
        header=head,
        angle_min=-np.pi + sector / 2,
        angle_max=np.pi - sector / 2,
        angle_increment=sector,
        range_max=max(max_range_m, float(ranges_m.max())),
        ranges=ranges_m.astype(np.float32),
    )


def point_cloud(head: Any, points: NDArray) -> Any:
    """Return a PointCloud2 of (N, 3) points, or of (N, 4) with their intensities."""
    fields = [
        make("sensor_msgs/PointField", name=name, offset=FLOAT32_BYTES * column, datatype=FLOAT32, count=1)
        for column, name in enumerate(POINT_FIELDS[: points.shape[1]])
    ]
    return make(
        "sensor_msgs/PointCloud2",
        header=head,
        height=1,
        width=len(points),
        fields=fields,
        point_step=FLOAT32_BYTES * len(fields),
        row_step=FLOAT32_BYTES * points.size,
        data=np.ascontiguousarray(points, "<f4").ravel().view(np.uint8),
        is_dense=True,
    )


def _encoding_of(pixels: NDArray) -> str:
    if pixels.ndim == 3:
        return "bgr8"
    return "mono8" if pixels.dtype == np.uint8 else "32FC1"
