"""Decode sensor_msgs/PointCloud2, compressed or not, Livox's CustomMsg and radar_msgs/RadarScan into points."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.errors import InputError
from hyperdum_ros.rotations import from_polar
from hyperdum_ros.sensors.compressed_clouds import decompress_cloud
from hyperdum_ros.sensors.limits import MAX_POINTS

# NumPy's type codes, by PointField.datatype.
FLOAT_TYPES = {7: "f4", 8: "f8"}
NUMBER_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", **FLOAT_TYPES}
INTENSITY_FIELDS = ("intensity", "i", "reflectivity")  # in order of preference
# A point's time, as Velodyne, Ouster, Hesai (and RoboSense and Livox), Autoware and Livox's CustomMsg name it.
TIME_FIELDS = ("time", "t", "timestamp", "time_stamp", "offset_time")
RING_FIELDS = ("ring", "channel")
MAX_DISTANCE_M = 1e6  # of |x| + |y| + |z|, beyond which a point is no real return


class Returns(NamedTuple):
    """A cloud's valid returns, with the way back to their other fields."""

    points: NDArray  # (N, 3) float32 in the base frame, or (N, 4) with the intensity
    indices: NDArray  # (N,) of those points in the message
    message: Any  # decompressed

    def field(self, names: Sequence[str], stride: int = 1) -> NDArray | None:
        """Return the first of those fields that the cloud has, for every `stride`-th point, or None if it has none."""
        indices = self.indices[::stride]
        if not len(indices) or hasattr(self.message, "returns"):
            return None
        if hasattr(self.message, "points"):
            name = next((name for name in names if hasattr(self.message.points[0], name)), None)
            return np.array([getattr(point, name) for point in self.message.points])[indices] if name else None

        fields = {field.name: field for field in self.message.fields if field.datatype in NUMBER_TYPES}
        name = next((name for name in names if name in fields), None)
        return _field_view(self.message, fields, name, NUMBER_TYPES).reshape(-1)[indices] if name else None

    def chosen(self, mask: NDArray) -> "Returns":
        """Return those in the (N,) mask."""
        return Returns(self.points[mask], self.indices[mask], self.message)


def decode_cloud(message: Any, base_from_sensor: NDArray, intensity: bool = False) -> NDArray:
    """Return a cloud's valid returns as (N, 3) float32 in the base frame, or as (N, 4) with a lidar's `intensity`."""
    return decode_returns(message, base_from_sensor, intensity).points


def decode_returns(message: Any, base_from_sensor: NDArray, intensity: bool = False) -> Returns:
    """Return a cloud's valid returns, in the base frame."""
    if hasattr(message, "compressed_data"):
        cloud = decompress_cloud(message, wanted_fields=(*"xyz", *INTENSITY_FIELDS))
        return decode_returns(cloud, base_from_sensor, intensity)
    if hasattr(message, "points"):
        columns = _livox_columns(message, intensity)
    elif hasattr(message, "returns"):
        columns = _radar_scan_columns(message)
    else:
        columns = _point_cloud_columns(message, intensity)
    transform = np.array(base_from_sensor, np.float32, order="C")
    points, indices = _transform_valid_returns(columns, transform)
    return Returns(points, indices, message)


def _livox_columns(message: Any, intensity: bool) -> NDArray:
    """Return a CustomMsg's (3, N) x, y and z, or (4, N) with the intensity."""
    if intensity:
        with_intensity = [(point.x, point.y, point.z, point.reflectivity) for point in message.points]
        return np.array(with_intensity, np.float32).reshape(-1, 4).T
    positions = [(point.x, point.y, point.z) for point in message.points]
    return np.array(positions, np.float32).reshape(-1, 3).T


def _radar_scan_columns(message: Any) -> NDArray:
    """Return a RadarScan's (3, N) x, y and z."""
    polar = np.array([(target.range, target.azimuth, target.elevation) for target in message.returns], np.float32)
    range_m, azimuth, elevation = polar.reshape(-1, 3).T
    elevation = np.nan_to_num(elevation)  # a radar may not measure it
    with np.errstate(invalid="ignore"):
        return from_polar(range_m, azimuth, elevation)


def _point_cloud_columns(message: Any, intensity: bool) -> NDArray:
    """Return a PointCloud2's (3, N) x, y and z, or (4, N) with the intensity."""
    count = message.height * message.width
    if count > MAX_POINTS:
        raise InputError(f"the cloud has {count:,} points; the limit is {MAX_POINTS:,}")
    fields = {field.name: field for field in message.fields}
    wanted = dict.fromkeys("xyz", FLOAT_TYPES)
    if intensity:
        intensity_field = next((name for name in INTENSITY_FIELDS if name in fields), INTENSITY_FIELDS[0])
        wanted[intensity_field] = NUMBER_TYPES
    if count == 0:
        return np.zeros((len(wanted), 0), np.float32)
    if not intensity and (columns := _xyz_view(message, fields)) is not None:
        return columns

    columns = np.empty((len(wanted), message.height, message.width), np.float32)
    for column, (name, types) in zip(columns, wanted.items(), strict=True):
        with np.errstate(over="ignore", invalid="ignore"):  # what float32 cannot hold is dropped later
            column[:] = _field_view(message, fields, name, types)
    return columns.reshape(len(columns), -1)


def _xyz_view(message: Any, fields: Mapping[str, Any]) -> NDArray | None:
    """Return a (3, N) view of a PointCloud2's x, y and z, if they are packed float32 as most drivers send them."""
    x, y, z = (_field_view(message, fields, name, FLOAT_TYPES) for name in "xyz")
    offsets = [fields[name].offset - fields["x"].offset for name in "xyz"]
    has_row_padding = x.strides[0] != message.width * message.point_step
    if offsets != [0, 4, 8] or has_row_padding or any(field.dtype != np.float32 for field in (x, y, z)):
        return None
    return np.ndarray((3, x.size), np.float32, message.data, fields["x"].offset, strides=(4, message.point_step))


def _field_view(message: Any, fields: Mapping[str, Any], name: str, types: Mapping[int, str]) -> NDArray:
    """Return a (height, width) view of one field of a PointCloud2, which must be of one of `types`."""
    strides = (_checked_row_step(message), message.point_step)
    dtype = _checked_dtype(message, fields, name, types)
    return np.ndarray((message.height, message.width), dtype, message.data, fields[name].offset, strides)


def _checked_row_step(message: Any) -> int:
    """Return the bytes from one row of a PointCloud2 to the next, having checked that its data holds every row."""
    row_bytes = message.width * message.point_step
    # A single row has no use for row_step, and drivers often leave it at zero.
    row_step = message.row_step if message.height > 1 and message.row_step else row_bytes
    needed_bytes = (message.height - 1) * row_step + row_bytes
    if row_step < row_bytes or len(message.data) < needed_bytes:
        raise InputError(
            f"the cloud's {len(message.data)} bytes do not hold "
            f"{message.height} x {message.width} points of {message.point_step} bytes"
        )
    return row_step


def _checked_dtype(message: Any, fields: Mapping[str, Any], name: str, types: Mapping[int, str]) -> np.dtype:
    """Return the dtype of a PointCloud2's field, having checked that it is one of `types` and lies within a point."""
    field = fields.get(name)
    if field is None or field.datatype not in types:
        raise InputError(f"the cloud has no float field '{name}'; its fields are {', '.join(fields) or 'none'}")
    byte_order = ">" if message.is_bigendian else "<"
    dtype = np.dtype(byte_order + types[field.datatype])
    if field.offset + dtype.itemsize > message.point_step:
        raise InputError(f"the cloud's field '{name}' ends outside its {message.point_step}-byte point")
    return dtype


# With a signature, Numba compiles on import, so the first scan does not wait for the compiler.
@numba.njit("Tuple((f4[:, ::1], i4[::1]))(Array(f4, 2, 'A', True, aligned=False), f4[:, ::1])", cache=True, nogil=True)
def _transform_valid_returns(columns: NDArray, transform: NDArray) -> tuple[NDArray, NDArray]:
    """Turn (3 or 4, N) columns into (M, 3 or 4) points, moved by a 4 x 4 matrix, and their (M,) indices.

    Drivers mark a beam with no return by NaN or by (0, 0, 0), and such points are dropped.
    """
    points = np.empty((columns.shape[1], len(columns)), np.float32)
    indices = np.empty(columns.shape[1], np.int32)
    xx, xy, xz, x0 = transform[0]
    yx, yy, yz, y0 = transform[1]
    zx, zy, zz, z0 = transform[2]
    count = np.uint32(0)
    for i in range(columns.shape[1]):
        x = columns[0, i]
        y = columns[1, i]
        z = columns[2, i]
        points[count, 0] = xx * x + xy * y + xz * z + x0
        points[count, 1] = yx * x + yy * y + yz * z + y0
        points[count, 2] = zx * x + zy * y + zz * z + z0
        if len(columns) > 3:
            intensity = columns[3, i]
            points[count, 3] = intensity if np.isfinite(intensity) else 0
        indices[count] = i
        distance_m = abs(x) + abs(y) + abs(z)
        count += np.uint32((distance_m > 0) & (distance_m < MAX_DISTANCE_M))  # false for NaN too
    return points[:count], indices[:count]
