"""Reads the objects that training pastes into scans: those of an object database, or of any labelled drive."""

import json
import math
from collections.abc import Sequence
from pathlib import Path

import laspy
import numpy as np

from hyperdum_ros.class_names import OTHER, class_of
from hyperdum_ros.data.drives import find_drives
from hyperdum_ros.errors import InputError
from hyperdum_ros.learning.training.cutouts import cut_out_objects, make_cutout
from hyperdum_ros.learning.training.examples import bag_examples
from hyperdum_ros.learning.training.sphere_models import UNCLASSED, SphereModel
from hyperdum_ros.settings import Settings
from hyperdum_ros.tasks.detection.layout import Layout

CLOUD_SUFFIXES = (".laz", ".las")
ROW = "class, number of points, x, y, length, width, height and yaw"
MAX_SIDE_M = 40


def read_objects(paths: Sequence[Path], layout: Layout, settings: Settings) -> list[SphereModel]:
    """Return the cutouts of databases, of folders of them, and of labelled drives."""
    cutouts = []
    for path in paths:
        files = sorted(path.iterdir()) if path.is_dir() else [path]
        clouds = [file for file in files if file.suffix.lower() in CLOUD_SUFFIXES]
        for cloud in clouds:
            cutouts += read_database(cloud, layout.classes)
        for drive in [] if clouds else find_drives([path]):
            cutouts += cut_out_objects(bag_examples(drive, layout, settings), layout.classes)
    if paths and not cutouts:
        raise InputError(f"No object in {', '.join(map(str, paths))} has enough points to paste.")
    return cutouts


def read_database(cloud: Path, classes: Sequence[str]) -> list[SphereModel]:
    """Return the cutouts of a LAS or LAZ file. The JSON file of the same name has a row for each object."""
    table = cloud.with_suffix(".json")
    try:
        rows = json.loads(table.read_bytes())
        names = [str(row[0]) for row in rows]
        numbers = np.array([row[1:] for row in rows], float).reshape(len(rows), 7)
    except OSError as error:
        raise InputError(f"{table} must list the objects of {cloud.name}, but: {error.strerror}.") from error
    except (ValueError, TypeError, LookupError, RecursionError) as error:
        raise InputError(f"{table} must be a JSON list of rows, each with {ROW}: {error}") from error
    counts = numbers[:, 0]
    sizes = numbers[:, 3:6]
    is_valid = np.isfinite(numbers).all(1) & (counts >= 0) & (counts == counts.round())
    is_valid &= ((sizes > 0) & (sizes < MAX_SIDE_M)).all(1)
    if not is_valid.all():
        raise InputError(f"Row {is_valid.argmin() + 1} of {table} is impossible. It holds {ROW}, in metres.")

    try:
        with laspy.open(cloud) as reader:
            stated_count = reader.header.point_count
            points = reader.read().xyz if stated_count == counts.sum() else None
    except Exception as error:  # laspy and its decompressor share no base class
        raise InputError(f"{cloud} cannot be read as LAS or LAZ: {error}") from error
    if points is None or len(points) != stated_count:
        raise InputError(f"{table} lists {counts.sum():,.0f} points, which is not the number that {cloud.name} holds.")

    cutouts = []
    by_object = np.split(points, np.cumsum(counts).astype(int))
    for name, (_, x, y, *size, yaw), own_points in zip(names, numbers, by_object, strict=False):
        index = class_of(name, classes)
        label = UNCLASSED if index == OTHER else classes[index]
        cutouts.append(make_cutout(own_points, np.array(size), yaw, math.atan2(y, x), label))
    return [cutout for cutout in cutouts if cutout]
