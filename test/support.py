"""Helpers for the tests: messages as drivers send them, and ways to run the package and compare its results.

A record is a tuple of a topic, a message, and the time of recording in nanoseconds.
"""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from mcap.writer import Writer
from scipy.spatial.transform import Rotation

from hyperdum_ros.data.bags.bag import WHOLE
from hyperdum_ros.data.bags.writer import bag_writer
from hyperdum_ros.data.drives import find_drives, open_bag
from hyperdum_ros.evaluation.box_evaluator import Scoring
from hyperdum_ros.messages.basics import header, quaternion, xyz
from hyperdum_ros.messages.typestore import make, serialised, typestore
from hyperdum_ros.replay import drive as library
from hyperdum_ros.replay import evaluate as evaluation
from hyperdum_ros.replay.fleet import Fleet
from hyperdum_ros.replay.job import Job
from hyperdum_ros.replay.records import frame_record
from hyperdum_ros.replay.workers import SERIAL
from hyperdum_ros.sensors.discovery import find_rig
from hyperdum_ros.sensors.frame_builder import FrameBuilder
from hyperdum_ros.sensors.needs import SensorNeeds
from hyperdum_ros.sensors.rig_file import read_rig_file
from hyperdum_ros.settings import MAX_DEFAULT_THREADS, Settings
from hyperdum_ros.tasks.detection.output import BoxOutput

LIDAR = "/lidar/points"
CAMERA = "/camera/front/image_raw/compressed"
INFO = "/camera/front/camera_info"
XYZ = np.dtype([("x", "<f4"), ("y", "<f4"), ("z", "<f4")])
DATATYPES = {"u1": 2, "u2": 4, "f4": 7, "f8": 8}  # PointField's constants
MS = 10**6  # in nanoseconds
ROOT = Path(__file__).parents[1]


def time_of(record):
    _, _, time_ns = record
    return time_ns


def in_time_order(records):
    return sorted(records, key=time_of)


def read_records(path, seconds=1e9):
    """Return the records of a bag's first seconds, without its labels."""
    records = []
    with open_bag(path) as bag:
        for record in bag.messages(set(bag.types) - {"/labels"}):
            if records and time_of(record) - time_of(records[0]) > seconds * 1e9:
                break
            records.append(record)
    return records


def write_records(path, records):
    with bag_writer(path) as write:
        for record in in_time_order(records):
            write(*record)
    return path


def write_mcap(path, messages, kind="std_msgs/msg/String", definition="string data", topic="/text", **options):
    """Write (time in ns, bytes) pairs to one topic with the mcap library's writer, by default one to a chunk."""
    with path.open("wb") as file:
        writer = Writer(file, **{"chunk_size": 1} | options)
        writer.start("ros2")
        schema = writer.register_schema(kind, "ros2msg", definition.encode())
        channel = writer.register_channel(topic, "cdr", schema)
        for time_ns, data in messages:
            writer.add_message(channel, log_time=time_ns, data=data, publish_time=0)
        writer.finish()
    return path


def altered(records, topic, change, new_topic=None):
    """Return the records with `change` applied to each message of one topic, which may also be renamed."""
    return [
        (new_topic or name, change(message), time_ns) if name == topic else (name, message, time_ns)
        for name, message, time_ns in records
    ]


def only(records, *topics):
    return [(topic, message, time_ns) for topic, message, time_ns in records if topic in topics]


def without(records, *topics):
    return [(topic, message, time_ns) for topic, message, time_ns in records if topic not in topics]


def restamped(message, stamp_ns, frame_id=None):
    return replace(message, header=header(stamp_ns, frame_id or message.header.frame_id))


def points_of(message):
    """Return the (N, 3) points of a cloud that has only x, y and z."""
    return np.frombuffer(message.data, "<f4").reshape(-1, 3)


def _padded_rows(array, height, padding):
    """Return an array's bytes as (height, bytes in a row + padding)."""
    rows = np.frombuffer(array.tobytes(), "u1").reshape(height, -1)
    return np.pad(rows, ((0, 0), (0, padding)))


def cloud(head, points, dtype=XYZ, height=1, row_padding=0, **overrides):
    """Return a PointCloud2 of (N, 3) points in the layout `dtype`, whose other fields are 1."""
    table = np.ones(len(points), dtype)
    for name, column in zip("xyz", points.T, strict=True):
        table[name] = column
    rows = _padded_rows(table, height, row_padding)
    fields = [
        make("sensor_msgs/PointField", name=name, offset=offset, datatype=DATATYPES[kind.str[1:]], count=1)
        for name, (kind, offset) in dtype.fields.items()
    ]
    sizes = {"height": height, "width": len(points) // height, "point_step": dtype.itemsize, "row_step": rows.shape[1]}
    return make(
        "sensor_msgs/PointCloud2",
        header=head,
        fields=fields,
        data=rows.ravel(),
        is_bigendian=dtype["x"].byteorder == ">",
        **sizes | overrides,
    )


def radar_scan(head, targets):
    """Return a RadarScan of (N, 3) Cartesian targets."""
    x, y, z = np.array(targets, float).reshape(-1, 3).T
    ranges = np.sqrt(x * x + y * y + z * z)
    azimuths = np.arctan2(y, x)
    elevations = np.arctan2(z, np.hypot(x, y))
    returns = [
        make("radar_msgs/RadarReturn", range=range_m, azimuth=azimuth, elevation=elevation)
        for range_m, azimuth, elevation in zip(ranges, azimuths, elevations, strict=True)
    ]
    return make("radar_msgs/RadarScan", header=head, returns=returns)


def radar_cloud(head, targets):
    """Return a PointCloud2 of (N, 3) targets, with the fields that mark it as a radar's."""
    return cloud(head, targets, np.dtype([*XYZ.descr, ("doppler", "<f4"), ("rcs", "<f4")]))


def with_radar(records, topic, form=radar_cloud):
    """Return the records with a radar at the lidar's mount, which reports a fifth of the obstacle points ahead."""
    radar_records = []
    for _, message, time_ns in only(records, LIDAR):
        points = points_of(message)
        is_ahead = points[:, 0] > np.abs(points[:, 1])
        is_above_road = points[:, 2] > -1.4
        targets = points[is_ahead & is_above_road][::5]
        radar_records.append((topic, form(message.header, targets), time_ns))
    return in_time_order(records + radar_records)


def raw_image(head, pixels, encoding, padding=0, **overrides):
    """Return an Image message, with `padding` bytes after each row."""
    rows = _padded_rows(pixels, len(pixels), padding)
    sizes = {"height": len(pixels), "width": pixels.shape[1], "step": rows.shape[1]}
    return make("sensor_msgs/Image", header=head, encoding=encoding, data=rows.ravel(), **sizes | overrides)


def pose(xyz_m=(0, 0, 0), rpy_deg=(0, 0, 0)):
    """Return a (4, 4) rigid transform."""
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_euler("xyz", rpy_deg, degrees=True).as_matrix()
    matrix[:3, 3] = xyz_m
    return matrix


def tf(*edges, stamp_ns=0):
    """Return a TFMessage of (parent, child, matrix) edges."""
    transforms = [
        make(
            "geometry_msgs/TransformStamped",
            header=header(stamp_ns, parent),
            child_frame_id=child,
            transform=make(
                "geometry_msgs/Transform",
                translation=xyz("Vector3", matrix[:3, 3]),
                rotation=quaternion(Rotation.from_matrix(matrix[:3, :3]).as_quat()),
            ),
        )
        for parent, child, matrix in edges
    ]
    return make("tf2_msgs/TFMessage", transforms=transforms)


def frames_of(records, errors=None, **settings):
    """Synchronise and decode records into frames. An error is appended to `errors`, or raised if that is None."""

    def on_error(topic, error):
        if errors is None:
            raise error
        errors.append(f"{topic}: {error}")

    chosen = Settings(**settings)
    rig_file = read_rig_file(chosen.rig)
    types = {topic: message.__msgtype__ for topic, message, _ in records}
    rig = find_rig(types, chosen, rig_file.cameras)
    builder = FrameBuilder(rig, rig_file, chosen, SensorNeeds(384), on_error)
    frames = []
    for record in in_time_order(only(records, *rig.topics)):
        frames += [builder.decode(synced) for synced in builder.push(*record)]
    frames += [builder.decode(synced) for synced in builder.flush(max(map(time_of, records)))]
    return frames


def assert_same_boxes(found, expected, metres=0.02, score=0.02, sure=0.5):
    """Assert that each box on either side which scores over `sure` has a match on the other, within the tolerances."""

    def total_score(box):
        return sum(box.scores.values())

    assert sum(total_score(box) > sure for box in expected) >= 3
    for boxes, others in ((found, expected), (expected, found)):
        for box in boxes:
            if total_score(box) > sure:
                nearest = min(others, key=lambda other: np.linalg.norm(np.subtract(other.center, box.center)))
                np.testing.assert_allclose(nearest.center, box.center, atol=metres)
                assert abs(total_score(nearest) - total_score(box)) < score


def example(page, language, section=None):
    """Return the first code block in that language on a page of the manual, or in the section with that heading."""
    text = (ROOT / f"docs/{page}.md").read_text()
    if section:
        text = text.split(f"\n## {section}\n")[1].split("\n## ")[0]
    return re.search(rf"```{language}\n(.*?)```", text, re.DOTALL)[1]


def copy_sources(target):
    """Copy what a build needs from the checkout."""
    for name in ("hyperdum_ros", "launch", "config", "models", "resource", "scripts"):
        shutil.copytree(ROOT / name, target / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.py", "package.xml", "pyproject.toml"):
        shutil.copy(ROOT / name, target)
    return target


def copy_compiled_kernels(package):
    """Give an installed copy of the package this checkout's Numba cache, which would take it a minute to fill."""
    own_package = ROOT / "hyperdum_ros"
    for file in own_package.rglob("*.nb[ic]"):
        copy = package / file.relative_to(own_package)
        if copy.parents[1].is_dir():  # a folder that the install lacks must not appear
            copy.parent.mkdir(exist_ok=True)
            shutil.copy(file, copy)


def hyperdum(*arguments, **options):
    """Run the command in a new process, with this process's limit on threads."""
    threads = f"from hyperdum_ros import settings; settings.MAX_DEFAULT_THREADS = {MAX_DEFAULT_THREADS}"
    command = [sys.executable, "-c", f"{threads}; import hyperdum_ros.__main__", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=280, check=False, **options)


def hyperdum_with_few_repeats(*arguments):
    """Run `hyperdum study` or `hyperdum bench` in a new process, without the repeats that only steady their timings."""
    command = [sys.executable, "-P", ROOT / "test/research/with_few_repeats.py", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=280, check=False)


def replay(path, out, settings=None, **more):
    return library.replay(Job(path, out, settings or Settings(), **more))


def evaluate(paths, out, options=None, faults=(), span=WHOLE, settings=None, **scoring):
    """Evaluate in this process, and return the summary."""
    drives = find_drives(paths)
    plan = Job(drives[0], out, settings or Settings(), span=span, faults=faults, scoring=Scoring(**scoring))
    return evaluation.evaluate(Fleet(drives, plan), options or evaluation.EvaluationOptions(), SERIAL)


def parsed(message):
    """Return a message as a subscriber would get it, after serialisation."""
    return typestore().deserialize_cdr(serialised(message), message.__msgtype__)


def read_frames(folder):
    """Return the lines of a result's frames.jsonl."""
    return [json.loads(line) for line in (folder / "frames.jsonl").read_text().splitlines()]


def scorer_of(model):
    return model.card.config.start(model, Settings()).scorer


def record_of(result):
    """Return a detector's result as its line of frames.jsonl."""
    return frame_record(result, BoxOutput())
