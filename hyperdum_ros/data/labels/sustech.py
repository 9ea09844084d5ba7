"""A scene of SUSTechPOINTS: lidar/NAME.pcd, camera/CAMERA/NAME.jpg, calib/camera/CAMERA.json and label/NAME.json."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.class_names import OTHER, class_of
from hyperdum_ros.data.datasets.reading import finite_array, read_json
from hyperdum_ros.data.labels.label_format import LabelFormat, check_box, new_file
from hyperdum_ros.errors import InputError
from hyperdum_ros.frame import Camera, Image, Labels
from hyperdum_ros.tasks.detection.boxes import BOX_COLUMNS

# The tool's own names for road users, with its own spelling.
CLASSES = ("Car", "Van", "Truck", "Bus", "Tram", "Pedestrian", "BicycleRider", "MotorcyleRider")
NO_IDS = ("", "None", "null", "undefined")  # what the tool saves for a box that was never given an id
PCD_HEADER = """VERSION 0.7
FIELDS x y z intensity
SIZE 4 4 4 4
TYPE F F F F
COUNT 1 1 1 1
WIDTH {count}
HEIGHT 1
VIEWPOINT 0 0 0 1 0 0 0
POINTS {count}
DATA binary
"""


class Sustech(LabelFormat):
    """A box's `psr` holds its centre, its size and its Euler angles. Only the angle about z is read."""

    label_folder = "label"
    suffix = ".json"

    def read(self, file: Path) -> Labels:
        entries = read_json(file)
        if not isinstance(entries, list):
            raise InputError(f"{file} must hold a list of boxes, as SUSTechPOINTS saves it.")
        names = []
        boxes = []
        ids = []
        for number, entry in enumerate(entries, start=1):
            try:
                boxes.append(_box_of(entry["psr"]))
                names.append(str(entry["obj_type"]).strip())
            except KeyError as error:
                raise InputError(f"{file}, box {number}: it lacks {error}.") from error
            except (ValueError, TypeError, OverflowError) as error:
                raise InputError(f"{file}, box {number}: {error}.") from error
            track_id = str(entry.get("obj_id"))
            ids.append("" if track_id in NO_IDS else track_id)
        return Labels(tuple(names), np.reshape(boxes, (-1, BOX_COLUMNS)), tuple(ids))

    def text(self, labels: Labels) -> str:
        ids = labels.ids or ("",) * len(labels.names)
        entries = [
            {"obj_id": track_id, "obj_type": _type_of(name), "psr": _psr_of(box)}
            for track_id, name, box in zip(ids, labels.names, labels.boxes.tolist(), strict=True)
        ]
        return json.dumps(entries, indent=2)

    def write_frame(self, scene: Path, stem: str, points: NDArray, images: Mapping[str, Image]) -> None:
        header = PCD_HEADER.format(count=len(points)).encode()
        new_file(scene, "lidar", f"{stem}.pcd").write_bytes(header + points.astype("<f4").tobytes())
        for name, image in images.items():
            _, jpeg = cv2.imencode(".jpg", _undistorted(image))
            new_file(scene, "camera", name, f"{stem}.jpg").write_bytes(jpeg.tobytes())
            new_file(scene, "calib", "camera", f"{name}.json").write_text(_calibration_text(image.camera))


def _box_of(psr: Any) -> list[float]:
    centre = [psr["position"][axis] for axis in "xyz"]
    size = [psr["scale"][axis] for axis in "xyz"]
    box = finite_array([*centre, *size, psr["rotation"]["z"]]).reshape(BOX_COLUMNS).tolist()
    check_box(box)
    return box


def _psr_of(box: list[float]) -> dict[str, dict[str, float]]:
    return {
        "position": dict(zip("xyz", box[:3], strict=True)),
        "rotation": {"x": 0, "y": 0, "z": box[6]},
        "scale": dict(zip("xyz", box[3:6], strict=True)),
    }


def _type_of(name: str) -> str:
    index = class_of(name, CLASSES)
    return name.capitalize() if index == OTHER else CLASSES[index]


def _undistorted(image: Image) -> NDArray:
    """Return the pixels as a pinhole camera with the same intrinsics would see them, which is all that the tool has."""
    camera = image.camera
    if not camera.fisheye and not any(camera.distortion):
        return image.pixels
    distortion = np.array(camera.distortion)
    if camera.fisheye:
        return cv2.fisheye.undistortImage(image.pixels, camera.matrix, distortion, Knew=camera.matrix)
    return cv2.undistort(image.pixels, camera.matrix, distortion)


def _calibration_text(camera: Camera) -> str:
    camera_from_points = np.linalg.inv(camera.pose)
    return json.dumps({"extrinsic": camera_from_points.ravel().tolist(), "intrinsic": camera.matrix.ravel().tolist()})
