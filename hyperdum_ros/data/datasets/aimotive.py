"""The aiMotive multimodal dataset. A sequence, at SPLIT/CONDITION/NAME, is a drive. Its body frame is the base."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.data.datasets.dataset import Dataset
from hyperdum_ros.data.datasets.laz import read_laz
from hyperdum_ros.data.datasets.reading import JsonObject, check_sizes, checked_camera, finite_array, read_json, reading
from hyperdum_ros.frame import NEVER_COUNTS, Camera, Labels
from hyperdum_ros.rotations import from_polar, rigid, yaw_of

SCAN_FOLDER = "dynamic/raw-revolutions"
LABEL_FOLDER = "dynamic/box/3d_body"
CAMERA_FOLDER = "sensor/camera"
RADAR_FOLDER = "sensor/radar"
CALIBRATION_FILE = "sensor/calibration/calibration.json"
PERIOD_NS = 10**8
DEFAULT_LIDAR_POSITION_M = (1.2, 0, 1.7)  # for a calibration that has no lidar

# As in its authors' code: the vehicle's own outline, and what the benchmark scores
EGO_REAR_M = -1.2
EGO_FRONT_M = 3.8
EGO_HALF_WIDTH_M = 1.7
SCORED_RANGE_M = (204.8, 25.6)  # along x and y
MIN_POINTS_IN_BOX = 6

CLASS_NAMES = {  # ours, for each ObjectType that its benchmark scores
    "CAR": "car",
    "SIZE_VEHICLE_M": "car",
    "TRUCK": "truck",
    "TRUCK/BUS": "truck",
    "TRAIN": "truck",
    "SIZE_VEHICLE_XL": "truck",
    "PICKUP": "truck",
    "BUS": "bus",
    "VAN": "van",
    "TRAILER": "trailer",
    "PEDESTRIAN": "pedestrian",
    "BABY_CARRIAGE": "pedestrian",
    "RIDER": "cyclist",
    "BICYCLE": "cyclist",
    "BIKE": "cyclist",
    "OTHER_RIDEABLE": "cyclist",
    "OTHER-RIDEABLE": "cyclist",
    "MOTORCYCLE": "motorcyclist",
    "TWO_WHEEL_WITHOUT_RIDER": "other",
    "SHOPPING-CART": "other",
    "OTHER-OBJECT": "other",
}
CONTEXTS = {"highway": "highway", "urban": "urban", "rain": "rain", "night": "night", "nighttime": "night"}
BOX_KEYS = (
    *(f"BoundingBox3D Origin {axis}" for axis in "XYZ"),
    *(f"BoundingBox3D Extent {axis}" for axis in "XYZ"),
    *(f"BoundingBox3D Orientation Quat {axis}" for axis in "XYZW"),
)


class AiMotiveCalibration(NamedTuple):
    """A sequence's sensors. Cameras and radars go by the names of their folders."""

    lidar_position_m: NDArray  # (3,)
    cameras: dict[str, Camera]
    radars: list[str]
    poses: dict[str, NDArray]  # 4 x 4 in the base frame, by the frame id that each sensor gets


class CloudFile(NamedTuple):
    frame_id: str
    path: Path
    read: Callable[[Path], NDArray]


class AiMotive(Dataset):
    """Reads one aiMotive sequence as a drive. Its frames are stamped by their numbers, at 10 Hz."""

    protocol = "aimotive"
    half_view = np.pi

    @classmethod
    def drives(cls, path: Path) -> list[Path]:
        return [path] if (path / SCAN_FOLDER).is_dir() else []

    @classmethod
    def files(cls, path: Path) -> list[Path]:
        patterns = (f"{LABEL_FOLDER}/frame_*.json", f"{SCAN_FOLDER}/frame_*.laz", "sensor/*/*")
        return sorted(file for pattern in patterns for file in path.glob(pattern))

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.context = CONTEXTS.get(path.resolve().parent.name)
        self._calibration = _read_calibration(path)
        self._clouds_by_stamp: dict[int, list[CloudFile]] = {}
        self._dropped_types: set[str] = set()
        for scan in sorted(path.glob(f"{SCAN_FOLDER}/frame_[0-9]*.laz")):
            self._add_frame(scan)
        self._finish([stamp_ns for stamp_ns in self._clouds_by_stamp if self._label_file(stamp_ns).exists()])

    def _add_frame(self, scan: Path) -> None:
        number = scan.stem.removeprefix("frame_")
        with reading(scan):
            time_ns = int(number) * PERIOD_NS
        is_first = not self._clouds_by_stamp
        if is_first:
            self._add_static_transforms(time_ns, self.path / CALIBRATION_FILE, self._calibration.poses.copy)
        for name, camera in self._calibration.cameras.items():
            self._add_camera_image(time_ns, name, number, camera)
        clouds = [
            CloudFile(_frame_id("radar", name), self.path / RADAR_FOLDER / name / f"{name}_{number}.json", _read_radar)
            for name in self._calibration.radars
        ]
        clouds.append(CloudFile("lidar", scan, partial(_read_scan, origin_m=self._calibration.lidar_position_m)))
        for cloud in clouds:
            self._add_cloud(time_ns, cloud.frame_id, cloud.path, cloud.read)
        self._clouds_by_stamp[time_ns] = clouds

    def _add_camera_image(self, time_ns: int, name: str, number: str, camera: Camera) -> None:
        file = self.path / CAMERA_FOLDER / name / f"{name}_{number}.jpg"
        self._add_image(time_ns, _frame_id("camera", name), file, lambda: camera)

    def benchmark_labels(self, stamp_ns: int) -> tuple[Labels, NDArray]:
        """Return the labels and their levels. A box counts if enough lidar and radar returns lie in it."""
        labels = self._labels(stamp_ns)
        points = self._all_points(stamp_ns)
        is_scored = (np.abs(points[:, :2]) < SCORED_RANGE_M).all(1)
        coordinates = points[is_scored].T.copy()  # with each axis contiguous, since x is searched for every box
        counts = np.array([_count_points_in(box, coordinates) for box in labels.boxes])
        return labels, np.where(counts < MIN_POINTS_IN_BOX, NEVER_COUNTS, 0)

    def benchmark_boxes(self, stamp_ns: int, found: Labels) -> tuple[NDArray, NDArray]:
        is_out_of_range = (np.abs(found.boxes[:, :2]) > SCORED_RANGE_M).any(1)
        return found.boxes, np.where(is_out_of_range, NEVER_COUNTS, 0)

    def notes(self) -> list[str]:
        types = ", ".join(sorted(self._dropped_types))
        if not types:
            return []
        return [f"Labels in {LABEL_FOLDER} whose ObjectType its benchmark does not know are dropped: {types}."]

    def _all_points(self, stamp_ns: int) -> NDArray:
        """Return a frame's (N, 3) radar and lidar returns in the base frame."""
        clouds = []
        for cloud in self._clouds_by_stamp[stamp_ns]:
            pose = self._calibration.poses[cloud.frame_id]
            with reading(cloud.path):
                points = cloud.read(cloud.path)[:, :3]
                clouds.append(points @ pose[:3, :3].T + pose[:3, 3])
        return np.concatenate(clouds)

    def _label_file(self, stamp_ns: int) -> Path:
        return self.path / LABEL_FOLDER / f"frame_{stamp_ns // PERIOD_NS:07}.json"

    def _labels(self, stamp_ns: int) -> Labels:
        names = []
        rows = []
        ids = []
        with reading(self._label_file(stamp_ns)) as file:
            for label in read_json(file)["CapturedObjects"]:
                object_type = label["ObjectType"].strip().upper()
                if object_type in CLASS_NAMES:
                    names.append(CLASS_NAMES[object_type])
                    rows.append([label[key] for key in BOX_KEYS])
                    ids.append(str(label.get("ObjectId", "")))
                else:
                    self._dropped_types.add(label["ObjectType"])
            values = finite_array(rows).reshape(len(rows), len(BOX_KEYS))
            centres, sizes, quaternions = np.hsplit(values, [3, 6])
            check_sizes(sizes)
        return Labels(tuple(names), np.c_[centres, sizes, yaw_of(quaternions)], tuple(ids))


def _frame_id(kind: str, folder_name: str) -> str:
    return f"{kind}_{folder_name.lower()}"


def _count_points_in(box: NDArray, coordinates: NDArray) -> int:
    """Count the (3, N) points in a (7,) box. As in the benchmark, the box's yaw is ignored."""
    centre = box[:3]
    size = box[3:6]
    is_near = np.abs(coordinates[0] - centre[0]) <= size[0] / 2  # one axis rules out most points cheaply
    near = coordinates[:, is_near].T
    return (2 * np.abs(near - centre) <= size).all(1).sum()


def _read_calibration(drive: Path) -> AiMotiveCalibration:
    with reading(drive / CALIBRATION_FILE) as file:
        sensors = {name: entry for name, entry in read_json(file).items() if "RT_sensor_from_body" in entry}
        base_from_sensor = {
            name: np.linalg.inv(finite_array(entry["RT_sensor_from_body"]).reshape(4, 4))
            for name, entry in sensors.items()
        }
        lidar_positions_m = (entry["pos_meter"] for entry in sensors.values() if entry["sensor_type"] == "lidar")
        lidar_position_m = finite_array(next(lidar_positions_m, DEFAULT_LIDAR_POSITION_M)).reshape(3)
        cameras = {name: _camera(entry) for name, entry in sensors.items() if (drive / CAMERA_FOLDER / name).is_dir()}
        radars = [folder.name for folder in sorted(drive.glob(f"{RADAR_FOLDER}/*_LRR_*"))]

        poses = {"lidar": rigid(np.eye(3), lidar_position_m)}
        for name in cameras:
            poses[_frame_id("camera", name)] = base_from_sensor[name]
        for name in radars:
            calibrated_name = name if name in base_from_sensor else f"{name}_FW4"
            poses[_frame_id("radar", name)] = base_from_sensor[calibrated_name]
    return AiMotiveCalibration(lidar_position_m, cameras, radars, poses)


def _camera(entry: JsonObject) -> Camera:
    fx, fy = entry["focal_length_px"]
    cx, cy = entry["principal_point_px"]
    size = entry["image_resolution_px"]
    distortion = finite_array(entry.get("distortion_coeffs", ()))
    if entry["model"] == "mei":
        focal_scale, distortion = _equidistant_from_mei(entry["xi"], distortion)
        return checked_camera(size, (fx * focal_scale, fy * focal_scale, cx, cy), distortion, fisheye=True)
    if "fisheye" in entry["model"]:
        return checked_camera(size, (fx, fy, cx, cy), distortion[:4], fisheye=True)
    return checked_camera(size, (fx, fy, cx, cy), distortion)


def _equidistant_from_mei(xi: float, distortion: NDArray) -> tuple[float, NDArray]:
    """Fit ROS's equidistant model to Mei's, which ROS lacks. Return a factor for the focal lengths, and (4,) k1 to k4.

    The fit is good to well under a pixel, as far from the axis as a cylindrical image reaches.
    """
    angle_rad = np.linspace(0.01, 1.5, 100)  # from the optical axis
    focal_scale = 1 / (1 + xi)
    undistorted_radius = np.sin(angle_rad) / (np.cos(angle_rad) + xi)
    k1, k2, *_ = (*distortion, 0, 0)  # a coefficient that is not given is 0
    radius = undistorted_radius * np.polyval([k2, k1, 1], undistorted_radius**2) / focal_scale
    odd_powers = angle_rad[:, None] ** [3, 5, 7, 9]
    coefficients, *_ = np.linalg.lstsq(odd_powers, radius - angle_rad, rcond=None)
    return focal_scale, coefficients


def _read_scan(file: Path, origin_m: NDArray) -> NDArray:
    """Return (N, 4) x, y, z and intensity around the lidar's origin, without the returns from the vehicle itself."""
    points = read_laz(file)
    x, y, _, _ = points.T
    is_outside_vehicle = (x <= EGO_REAR_M) | (x >= EGO_FRONT_M) | (np.abs(y) >= EGO_HALF_WIDTH_M)
    return points[is_outside_vehicle] - [*origin_m, 0]


def _read_radar(file: Path) -> NDArray:
    """Return a radar's (N, 3) targets in its own frame."""
    polar = [(target["range"], target["azimuth"], target["elevation"]) for target in read_json(file)["targets"]]
    range_m, azimuth, elevation = np.array(polar, float).reshape(-1, 3).T
    return from_polar(range_m, azimuth, elevation).T
