"""nuScenes' key frames. A scene is a drive, at the path ROOT/v1.0-VERSION/scene-NNNN. A .txt in ROOT may list some."""

import re
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.data.datasets.dataset import BASE_FRAME, Dataset
from hyperdum_ros.data.datasets.nuscenes_tables import ANNOTATION_TABLE, NuScenesAnnotation, SensorCapture, read_scenes
from hyperdum_ros.data.datasets.reading import (
    JsonObject,
    check_sizes,
    checked_camera,
    finite_array,
    read_json,
    read_split_list,
    reading,
)
from hyperdum_ros.errors import InputError
from hyperdum_ros.frame import NEVER_COUNTS, Labels
from hyperdum_ros.messages.calibration import transforms
from hyperdum_ros.rotations import from_quaternion, rigid, yaw_of
from hyperdum_ros.sensors.message_types import TF, TF_MESSAGE

LIDAR_CHANNEL = "LIDAR_TOP"
BICYCLE_RACK = "static_object.bicycle_rack"
SCENE_TABLE = "scene.json"
MAX_SCENE_LIST_BYTES = 10**5  # a larger text file is something else
MEMORY_PER_TABLE_BYTE = 2

# The radar targets that the devkit keeps by default
RADAR_VALID = 0  # invalid_state
RADAR_STOPPED = 7  # dyn_prop, of which the lower values are kept
RADAR_UNAMBIGUOUS = 3  # ambig_state


class CategoryNames(NamedTuple):
    """What one of the dataset's categories is called as a class."""

    benchmark: str  # empty if the benchmark does not score it
    ours: str


UNLISTED_CATEGORY = CategoryNames("", "other")
CATEGORIES = {
    "human.pedestrian.adult": CategoryNames("pedestrian", "pedestrian"),
    "human.pedestrian.child": CategoryNames("pedestrian", "pedestrian"),
    "human.pedestrian.construction_worker": CategoryNames("pedestrian", "pedestrian"),
    "human.pedestrian.police_officer": CategoryNames("pedestrian", "pedestrian"),
    "human.pedestrian.personal_mobility": CategoryNames("", "pedestrian"),
    "human.pedestrian.stroller": CategoryNames("", "pedestrian"),
    "human.pedestrian.wheelchair": CategoryNames("", "pedestrian"),
    "vehicle.car": CategoryNames("car", "car"),
    "vehicle.truck": CategoryNames("truck", "truck"),
    "vehicle.trailer": CategoryNames("trailer", "trailer"),
    "vehicle.bus.bendy": CategoryNames("bus", "bus"),
    "vehicle.bus.rigid": CategoryNames("bus", "bus"),
    "vehicle.construction": CategoryNames("construction_vehicle", "truck"),
    "vehicle.emergency.ambulance": CategoryNames("", "truck"),
    "vehicle.emergency.police": CategoryNames("", "car"),
    "vehicle.bicycle": CategoryNames("bicycle", "cyclist"),
    "vehicle.motorcycle": CategoryNames("motorcycle", "motorcyclist"),
    "movable_object.barrier": CategoryNames("barrier", "other"),
    "movable_object.trafficcone": CategoryNames("traffic_cone", "other"),
}


class NuScenes(Dataset):
    """One scene. Its path does not exist on disk: it is the scene's name, in the folder of the tables."""

    protocol = "nuscenes"
    half_view = np.pi

    @classmethod
    def drives(cls, path: Path) -> list[Path]:
        if (path.parent / SCENE_TABLE).is_file() and not path.exists():
            return [path]
        if path.suffix == ".txt" and path.is_file():
            return _listed_scenes(path)
        tables = [path / SCENE_TABLE] if (path / SCENE_TABLE).is_file() else _scene_tables(path)
        if len(tables) > 1:
            tables = [table for table in tables if table.parent.name != "v1.0-test"]  # it has no labels
        return sorted(_scene_paths(tables).values())

    @classmethod
    def files(cls, path: Path) -> list[Path]:
        tables = sorted(path.parent.glob("*.json"))
        sensor_folders = sorted(_root_of(path).glob("samples/*"))
        return tables + sensor_folders

    @classmethod
    def opening_bytes(cls, path: Path) -> int:
        return MEMORY_PER_TABLE_BYTE * sum(table.stat().st_size for table in path.parent.glob("*.json"))

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._tables = path.parent
        self._root = _root_of(path)
        self._latest_calibrations: dict[str, JsonObject] = {}
        with reading(self._tables):
            scenes = read_scenes(self._tables.resolve())
            if path.name not in scenes:
                example = next(iter(scenes), "none")
                raise InputError(f"{self._tables} has no {path.name}. Its scenes include {example}.")
            scene = scenes[path.name]
            self.context = _context_of(scene.description)
            self._samples = {sample.captures[LIDAR_CHANNEL].stamp_ns: sample for sample in scene.samples}
            stamps_ns = sorted(self._samples)
            for stamp_ns in stamps_ns:
                self._add_sample(stamp_ns)
        has_labels = any(sample.annotations for sample in scene.samples)
        self._finish(stamps_ns if has_labels else [])

    def _add_sample(self, time_ns: int) -> None:
        captures = {  # a download may leave some sensors out
            channel: capture
            for channel, capture in self._samples[time_ns].captures.items()
            if self._file_of(capture).parent.is_dir()
        }
        self._add_transforms(time_ns, captures)
        for channel in sorted(captures, key=lambda channel: channel == LIDAR_CHANNEL):  # the lidar goes last
            self._add_capture(time_ns, channel, captures[channel])

    def _add_transforms(self, time_ns: int, captures: dict[str, SensorCapture]) -> None:
        """Add the sensors' poses if they have changed, and the vehicle's pose at each sensor's stamp."""
        calibrations = {channel.lower(): capture.calibrated_sensor for channel, capture in captures.items()}
        if calibrations != self._latest_calibrations:
            self._add_static_transforms(time_ns, self._tables, partial(_poses_of, calibrations))
            self._latest_calibrations = calibrations
        ego_poses = {capture.stamp_ns: capture.ego_pose for capture in captures.values()}
        for stamp_ns in sorted(ego_poses):
            load = partial(transforms, stamp_ns, "map", {BASE_FRAME: _pose_of(ego_poses[stamp_ns])})
            self._add(time_ns, TF, TF_MESSAGE, self._tables, load)

    def _add_capture(self, time_ns: int, channel: str, capture: SensorCapture) -> None:
        name = channel.lower()
        file = self._file_of(capture)
        if channel.startswith("CAM"):
            (fx, _, cx), (_, fy, cy), _ = capture.calibrated_sensor["camera_intrinsic"]
            size = (capture.sample_data["width"], capture.sample_data["height"])
            self._add_image(time_ns, name, file, partial(checked_camera, size, (fx, fy, cx, cy)), capture.stamp_ns)
        else:
            read = _read_scan if channel == LIDAR_CHANNEL else _read_radar
            self._add_cloud(time_ns, name, file, read, capture.stamp_ns)

    def _file_of(self, capture: SensorCapture) -> Path:
        return self._root / capture.sample_data["filename"]

    def benchmark_labels(self, stamp_ns: int) -> tuple[Labels, NDArray]:
        """Return the labels and their levels, in a frame with its origin at the vehicle and the axes of the map."""
        scored = [annotation for annotation in self._samples[stamp_ns].annotations if _names_of(annotation).benchmark]
        vehicle_position = self._map_from_base(stamp_ns)[:3, 3]
        boxes = self._boxes_in_frame(scored, map_from_frame=rigid(np.eye(3), vehicle_position))
        labels = Labels(tuple(_names_of(annotation).benchmark for annotation in scored), boxes)
        has_points = np.array([annotation.has_points for annotation in scored], bool)
        is_ignored = self._is_cycle_in_rack(stamp_ns, labels) | ~has_points
        return labels, NEVER_COUNTS * is_ignored

    def benchmark_boxes(self, stamp_ns: int, found: Labels) -> tuple[NDArray, NDArray]:
        vehicle_rotation = self._map_from_base(stamp_ns)[:3, :3]
        on_map_axes = found.moved(rigid(vehicle_rotation, [0, 0, 0]))
        return on_map_axes.boxes, NEVER_COUNTS * self._is_cycle_in_rack(stamp_ns, on_map_axes)

    def _labels(self, stamp_ns: int) -> Labels:
        visible = [annotation for annotation in self._samples[stamp_ns].annotations if annotation.has_points]
        names = tuple("other" if annotation.is_without_rider else _names_of(annotation).ours for annotation in visible)
        boxes = self._boxes_in_frame(visible, map_from_frame=self._map_from_base(stamp_ns))
        return Labels(names, boxes, ids=tuple(str(annotation.row["instance_token"]) for annotation in visible))

    def _map_from_base(self, stamp_ns: int) -> NDArray:
        return _pose_of(self._samples[stamp_ns].captures[LIDAR_CHANNEL].ego_pose)

    def _boxes_in_frame(self, annotations: list[NuScenesAnnotation], map_from_frame: NDArray) -> NDArray:
        """Return the annotations' (N, 7) boxes in the frame that has this 4 x 4 pose on the map."""
        frame_from_map = np.linalg.inv(map_from_frame)
        rotation = frame_from_map[:3, :3]
        rows = [annotation.row for annotation in annotations]
        with reading(self._tables / ANNOTATION_TABLE):
            values = finite_array([[*row["translation"], *row["size"], *row["rotation"]] for row in rows])
            values = values.reshape(len(rows), 10)
            centres_on_map, sizes, quaternions_wxyz = np.hsplit(values, [3, 6])
            check_sizes(sizes)
        centres = centres_on_map @ rotation.T + frame_from_map[:3, 3]
        width, length, height = sizes.T
        yaw = yaw_of(quaternions_wxyz[:, [1, 2, 3, 0]], rotation)
        return np.column_stack([centres, length, width, height, yaw])

    def _is_cycle_in_rack(self, stamp_ns: int, labels: Labels) -> NDArray:
        """Return an (N,) mask of the cycles that stand in a rack and are not scored, for labels on the map's axes."""
        centres_on_map = labels.boxes[:, :3] + self._map_from_base(stamp_ns)[:3, 3]
        is_in_rack = np.zeros(len(labels.names), bool)
        for annotation in self._samples[stamp_ns].annotations:
            if annotation.category != BICYCLE_RACK:
                continue
            with reading(self._tables / ANNOTATION_TABLE):
                map_from_rack = _pose_of(annotation.row)
                width, length, height = finite_array(annotation.row["size"])
            centres_in_rack = (centres_on_map - map_from_rack[:3, 3]) @ map_from_rack[:3, :3]
            is_in_rack |= (2 * np.abs(centres_in_rack) <= [length, width, height]).all(1)
        for index in np.flatnonzero(is_in_rack):
            is_in_rack[index] = labels.names[index] in ("bicycle", "motorcycle")
        return is_in_rack


def _root_of(scene: Path) -> Path:
    return scene.absolute().parents[1]


def _scene_tables(root: Path) -> list[Path]:
    return sorted(root.glob(f"v1.0-*/{SCENE_TABLE}"))


def _scene_paths(tables: list[Path]) -> dict[str, Path]:
    """Return each scene's path by its name. The first table counts, as v1.0-mini's scenes are in v1.0-trainval too."""
    paths = {}
    for table in reversed(tables):
        with reading(table):
            for row in read_json(table):
                paths[row["name"]] = table.parent / Path(row["name"]).name
    return paths


def _listed_scenes(text_file: Path) -> list[Path]:
    """Return the scenes that a file lists, if it lists any. An unknown name stays, and fails when it is opened."""
    tables = _scene_tables(text_file.parent)
    known = _scene_paths(tables)
    if not known or text_file.stat().st_size >= MAX_SCENE_LIST_BYTES:
        return []
    names = read_split_list(text_file)
    if not any(name in known for name in names):
        return []
    return [known.get(name, tables[0].parent / name) for name in names]


def _context_of(description: str) -> str:
    for context in ("night", "rain"):
        if re.search(rf"(?<!after )\b{context}", description):  # "after rain" is no rain
            return context
    return "day"


def _names_of(annotation: NuScenesAnnotation) -> CategoryNames:
    return CATEGORIES.get(annotation.category, UNLISTED_CATEGORY)


def _pose_of(row: JsonObject) -> NDArray:
    """Return the 4 x 4 pose in a row that has a rotation and a translation."""
    w, *xyz = finite_array(row["rotation"])
    return rigid(from_quaternion([*xyz, w]), finite_array(row["translation"]).reshape(3))


def _poses_of(rows: dict[str, JsonObject]) -> dict[str, NDArray]:
    return {name: _pose_of(row) for name, row in rows.items()}


def _read_scan(file: Path) -> NDArray:
    """Return (N, 4) x, y, z and intensity. The file's fifth column is the ring."""
    return np.fromfile(file, "<f4").reshape(-1, 5)[:, :4]


def _read_radar(file: Path) -> NDArray:
    """Return the (N, 3) targets of a binary PCD file that the devkit keeps by default."""
    header_text, _, body = file.read_bytes().partition(b"DATA binary\n")
    entries = {}
    for line in header_text.decode().splitlines():
        key, *values = line.split()
        entries[key] = values
    formats = [f"<{letter.lower()}{size}" for letter, size in zip(entries["TYPE"], entries["SIZE"], strict=True)]
    dtype = list(zip(entries["FIELDS"], formats, strict=True))
    targets = np.frombuffer(body, dtype, count=int(entries["POINTS"][0]))
    is_kept = (
        (targets["invalid_state"] == RADAR_VALID)
        & (targets["dyn_prop"] < RADAR_STOPPED)
        & (targets["ambig_state"] == RADAR_UNAMBIGUOUS)
    )
    kept = targets[is_kept]
    return np.c_[kept["x"], kept["y"], kept["z"]]
