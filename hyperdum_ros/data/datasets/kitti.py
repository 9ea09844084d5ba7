"""KITTI's object benchmark. A drive is a folder with velodyne/ and calib/, or a list of its frames in ImageSets/.

KITTI labels boxes in the rectified camera's frame. The "upright" frame here is that one, turned so that x is ahead and
z is up.
"""

from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.data.datasets.dataset import Dataset
from hyperdum_ros.data.datasets.reading import (
    check_sizes,
    checked_camera,
    consistent_dict,
    finite_array,
    read_split_list,
    reading,
)
from hyperdum_ros.errors import InputError
from hyperdum_ros.frame import NEVER_COUNTS, Camera, Labels
from hyperdum_ros.rotations import rigid
from hyperdum_ros.sensors.images import stated_size
from hyperdum_ros.sensors.rig_file import OPTICAL
from hyperdum_ros.tasks.detection.boxes import corners

BASE_FROM_LIDAR = rigid(np.eye(3), [0, 0, 1.73])  # the base frame is on the road, below the lidar
UPRIGHT_FROM_RECTIFIED = rigid(OPTICAL, [0, 0, 0])
USUAL_IMAGE_SIZE = (1242, 375)  # of most of its images
MIN_DEPTH_M = 0.1  # in front of the camera's plane
LABEL_COLUMNS = 15  # the class and 14 numbers. A file of detections adds a score.
SIZE_NUMBERS = slice(7, 10)  # among those 14
FRAME_NAME_DIGITS = 6
MAX_FRAME_NAME_DIGITS = 8  # so that a frame's number fits in a stamp's nanoseconds

# The limits of the difficulties easy, moderate and hard
MIN_HEIGHT_PX = np.array([40.0, 25.0, 25.0])
MAX_OCCLUSION = np.array([0.0, 1.0, 2.0])
MAX_TRUNCATION = np.array([0.15, 0.3, 0.5])


class KittiCalibration(NamedTuple):
    base_from_upright: NDArray  # 4 x 4
    projection: NDArray  # 3 x 4, from the rectified frame to the left colour camera's pixels


class Kitti(Dataset):
    """Reads a folder of KITTI's 3D object benchmark, or a split file that lists its frames, as a drive.

    The frames have no times. So a stamp's seconds count the frames, and its nanoseconds are the frame's number.
    """

    protocol = "kitti"
    half_view = np.radians(38)  # the narrowest of its cameras sees 40 degrees to each side

    @classmethod
    def drives(cls, path: Path) -> list[Path]:
        if path.suffix == ".txt" and path.is_file():
            return [path] if (_data_folder(path) / "velodyne").is_dir() else []
        for folder in (path / "training", path):
            if (folder / "velodyne").is_dir() and (folder / "calib").is_dir():
                return [folder]
        return []

    @classmethod
    def files(cls, path: Path) -> list[Path]:
        root = _data_folder(path)
        texts = [root / folder / f"{name}.txt" for name in _frame_names(path) for folder in ("calib", "label_2")]
        return [file for file in (*texts, root / "velodyne", root / "image_2") if file.exists()]

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._root = _data_folder(path)
        self._name_by_stamp = {
            seconds * 10**9 + int(name): name for seconds, name in enumerate(_frame_names(path), start=1)
        }
        has_images = (self._root / "image_2").is_dir()
        for stamp_ns in self._name_by_stamp:
            self._add_static_transforms(stamp_ns, self._file(stamp_ns, "calib"), partial(self._sensor_poses, stamp_ns))
            if has_images:
                image = self._file(stamp_ns, "image_2", "png")
                self._add_image(stamp_ns, "camera_2", image, partial(self._camera, stamp_ns))
            self._add_cloud(stamp_ns, "velodyne", self._file(stamp_ns, "velodyne", "bin"), _read_scan)
        self._finish([stamp_ns for stamp_ns in self._name_by_stamp if self._file(stamp_ns, "label_2").exists()])

    def benchmark_labels(self, stamp_ns: int) -> tuple[Labels, NDArray]:
        """Return the labels in the upright frame. A level is the number of difficulties whose limits a box fails."""
        names, values = _read_label_file(self._file(stamp_ns, "label_2"))
        columns = values.T[..., None]  # (14, N, 1)
        truncation, occlusion, _alpha, _left, top, _right, bottom, height, width, length, x, y, z, rotation_y = columns
        # In the file, x is right, y is down and z is ahead, and they give the middle of a box's underside.
        boxes = np.hstack([z, -x, height / 2 - y, length, width, height, -rotation_y - np.pi / 2])
        fails = (bottom - top <= MIN_HEIGHT_PX) | (occlusion > MAX_OCCLUSION) | (truncation > MAX_TRUNCATION)
        return Labels(names, boxes), fails.sum(1)

    def benchmark_boxes(self, stamp_ns: int, found: Labels) -> tuple[NDArray, NDArray]:
        """Return the boxes in the upright frame. Each counts by its height in the image, and never outside it."""
        calibration = self._calibration(stamp_ns)
        boxes = found.moved(np.linalg.inv(calibration.base_from_upright)).boxes
        rectified_corners = corners(boxes) @ OPTICAL
        projected = rectified_corners @ calibration.projection[:, :3].T + calibration.projection[:, 3]
        pixels = projected[..., :2] / projected[..., 2:].clip(MIN_DEPTH_M)
        pixels = np.clip(pixels, 0, np.array(self._image_size(stamp_ns)) - 1)
        width_px, height_px = np.ptp(pixels, axis=1).T
        is_visible = (boxes[:, 0] > MIN_DEPTH_M) & (width_px > 0)
        levels = (height_px[:, None] < MIN_HEIGHT_PX).sum(1)
        return boxes, np.where(is_visible, levels, NEVER_COUNTS)

    def _labels(self, stamp_ns: int) -> Labels:
        upright, _ = self.benchmark_labels(stamp_ns)
        labels = upright.moved(self._calibration(stamp_ns).base_from_upright)
        return replace(labels, names=tuple("other" if name == "misc" else name for name in labels.names))

    def _file(self, stamp_ns: int, folder: str, suffix: str = "txt") -> Path:
        return self._root / folder / f"{self._name_by_stamp[stamp_ns]}.{suffix}"

    def _calibration(self, stamp_ns: int) -> KittiCalibration:
        return _read_calibration(self._file(stamp_ns, "calib"))

    def _image_size(self, stamp_ns: int) -> tuple[int, int]:
        file = self._file(stamp_ns, "image_2", "png")
        if not file.exists():
            return USUAL_IMAGE_SIZE
        with reading(file), file.open("rb") as stream:
            return stated_size(stream)

    def _sensor_poses(self, stamp_ns: int) -> dict[str, NDArray]:
        calibration = self._calibration(stamp_ns)
        camera_position = -np.linalg.solve(calibration.projection[:, :3], calibration.projection[:, 3])
        rectified_from_camera = rigid(np.eye(3), camera_position)
        base_from_camera = calibration.base_from_upright @ UPRIGHT_FROM_RECTIFIED @ rectified_from_camera
        return {"velodyne": BASE_FROM_LIDAR, "camera_2": base_from_camera}

    def _camera(self, stamp_ns: int) -> Camera:
        (fx, _, cx, _), (_, fy, cy, _), _ = self._calibration(stamp_ns).projection
        return checked_camera(self._image_size(stamp_ns), (fx, fy, cx, cy))


def _data_folder(path: Path) -> Path:
    """Return the folder that holds a drive's velodyne/. For a list, that is beside the list's own folder."""
    if not path.is_file():
        return path
    root = path.absolute().parents[1]
    return root / ("testing" if path.stem == "test" else "training")


def _frame_names(path: Path) -> list[str]:
    """Return the names of a drive's frames, such as 000008, each once."""
    names = read_split_list(path) if path.is_file() else sorted(file.stem for file in path.glob("velodyne/[0-9]*.bin"))
    for name in names:
        if not name.isdecimal() or len(name) > MAX_FRAME_NAME_DIGITS:
            raise InputError(f"{path} has the frame '{name}'. KITTI's frames are numbers, such as 000008.")
    return list(dict.fromkeys(name.zfill(FRAME_NAME_DIGITS) for name in names))


def _read_scan(file: Path) -> NDArray:
    """Return (N, 4) x, y, z and intensity."""
    return np.fromfile(file, "<f4").reshape(-1, 4)


def _read_label_file(file: Path) -> tuple[tuple[str, ...], NDArray]:
    """Return the class names in lower case and the (N, 14) numbers of a file's objects, without DontCare regions."""
    names = []
    rows = []
    with reading(file):
        for line_number, line in enumerate(file.read_text("utf-8-sig").splitlines(), start=1):
            columns = line.split()
            if not columns or columns[0].lower() == "dontcare":
                continue
            name, *numbers = columns[:LABEL_COLUMNS]
            if len(columns) not in (LABEL_COLUMNS, LABEL_COLUMNS + 1):
                raise ValueError(f"a {name} has {len(columns)} columns, not {LABEL_COLUMNS}, on line {line_number}")
            names.append(name.lower())
            rows.append(numbers)
        values = finite_array(rows).reshape(-1, LABEL_COLUMNS - 1)
        check_sizes(values[:, SIZE_NUMBERS])
    return tuple(names), values


@lru_cache(maxsize=4)
def _read_calibration(file: Path) -> KittiCalibration:
    with reading(file):
        pairs = []
        for line in file.read_text("utf-8-sig").splitlines():
            key, _, text = line.partition(":")
            pairs.append((key.strip(), text.split()))
        entries = consistent_dict(pairs)
        projection = finite_array(entries["P2"]).reshape(3, -1)
        camera_from_lidar = finite_array(entries["Tr_velo_to_cam"]).reshape(3, -1)
        rectification = finite_array(entries["R0_rect"]).reshape(3, -1)
        rectified_from_lidar = rigid(rectification @ camera_from_lidar[:, :3], rectification @ camera_from_lidar[:, 3])
        upright_from_lidar = UPRIGHT_FROM_RECTIFIED @ rectified_from_lidar
        return KittiCalibration(
            base_from_upright=BASE_FROM_LIDAR @ np.linalg.inv(upright_from_lidar),
            projection=projection.reshape(3, 4),
        )
