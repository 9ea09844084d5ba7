"""sensor_msgs/PointCloud2, Livox's CustomMsg and radar_msgs/RadarScan to points."""

from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.errors import InputError
from hyperdum_ros.rotations import from_polar
from hyperdum_ros.sensors.limits import MAX_POINTS

FLOAT_TYPES = {7: "f4", 8: "f8"}  # by PointField.datatype
NUMBER_TYPES = FLOAT_TYPES | dict(enumerate(("i1", "u1", "i2", "u2", "i4", "u4"), start=1))
INTENSITIES = ("intensity", "i", "reflectivity")


def decode_cloud(message: Any, base_from_sensor: NDArray, intensity: bool = False) -> NDArray:
    """The real returns of a cloud, as (N, 3) float32 in the base frame; or with a lidar's `intensity`, (N, 4)."""
    if hasattr(message, "points"):  # Livox's CustomMsg
        rows = [(point.x, point.y, point.z, intensity and point.reflectivity) for point in message.points]
        columns = np.array(rows, np.float32).reshape(-1, 4).T[: 3 + intensity]
    elif hasattr(message, "returns"):  # RadarScan
        polar = np.array([(one.range, one.azimuth, one.elevation) for one in message.returns], np.float32)
        range_m, azimuth, elevation = polar.reshape(-1, 3).T
        with np.errstate(invalid="ignore"):
            columns = from_polar(range_m, azimuth, np.nan_to_num(elevation))  # a radar may measure none
    else:
        columns = _columns(message, intensity)
    return _real_returns(np.ascontiguousarray(columns), np.array(base_from_sensor, np.float32, order="C"))


def _columns(message: Any, intensity: bool) -> NDArray:
    """(3, N) x, y and z, and perhaps a fourth row."""
    height, width, step = message.height, message.width, message.point_step
    if height * width > MAX_POINTS:
        raise InputError(f"the cloud has {height * width:,} points; the limit is {MAX_POINTS:,}")
    if height * width == 0:
        return np.zeros((3 + intensity, 0), np.float32)
    # A single row has no use for row_step, and drivers often leave it at zero.
    row_step = message.row_step if height > 1 and message.row_step else width * step
    if row_step < width * step or len(message.data) < (height - 1) * row_step + width * step:
        raise InputError(f"the cloud's {len(message.data)} bytes do not hold {height} x {width} points of {step} bytes")
    fields = {field.name: field for field in message.fields}
    columns = np.empty((3 + intensity, height, width), np.float32)
    strength = next((name for name in INTENSITIES if name in fields), INTENSITIES[0])
    for column, name in zip(columns, (*"xyz", strength), strict=False):
        types = NUMBER_TYPES if name == strength else FLOAT_TYPES
        if name not in fields or fields[name].datatype not in types:
            raise InputError(f"the cloud has no float field '{name}'; its fields are {', '.join(fields) or 'none'}")
        dtype = np.dtype((">" if message.is_bigendian else "<") + types[fields[name].datatype])
        if fields[name].offset + dtype.itemsize > step:
            raise InputError(f"the cloud's field '{name}' ends outside its {step}-byte point")
        with np.errstate(over="ignore", invalid="ignore"):  # what float32 cannot hold is dropped below
            column[:] = np.ndarray((height, width), dtype, message.data, fields[name].offset, (row_step, step))
    return columns.reshape(len(columns), -1)


@numba.njit(
    "f4[:, ::1](f4[:, ::1], f4[:, ::1])", cache=True, nogil=True
)  # typed, so the first scan waits for no compiler
def _real_returns(columns: NDArray, transform: NDArray) -> NDArray:
    """Drivers mark a beam with no echo by NaN or by (0, 0, 0)."""
    points = np.empty((columns.shape[1], len(columns)), np.float32)
    count = 0
    for i in range(columns.shape[1]):
        x, y, z = columns[0, i], columns[1, i], columns[2, i]
        if 0 < abs(x) + abs(y) + abs(z) < 1e6:
            for axis in range(3):
                points[count, axis] = (
                    transform[axis, 0] * x + transform[axis, 1] * y + transform[axis, 2] * z + transform[axis, 3]
                )
            if len(columns) > 3:
                points[count, 3] = columns[3, i] if np.isfinite(columns[3, i]) else 0
            count += 1
    return points[:count]
