"""Decoding point_cloud_transport's clouds."""

import gzip
import sys
import tracemalloc
import zlib
from dataclasses import replace

import numpy as np
import pytest
import zstandard
from damage import damaged_bytes
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from support import LIDAR, XYZ, altered, cloud, frames_of, make, pose, read_records, write_mcap, write_records
from transports import compressed_cloud, draco_stream

from hyperdum_ros.data.drives import open_bag
from hyperdum_ros.errors import InputError
from hyperdum_ros.sensors.clouds import decode_cloud
from hyperdum_ros.sensors.draco import decode_draco
from hyperdum_ros.sensors.message_types import COMPRESSED_CLOUD

FORMATS = ("draco", "zlib", "zstd")
HEAD = make("std_msgs/Header")
POINTS = np.random.default_rng(0).uniform(-60, 60, (120, 3)).astype(np.float32)
CLOUD = cloud(HEAD, POINTS)
LAYOUTS = {
    "reordered": np.dtype([("ring", "<u2"), ("z", "<f4"), ("intensity", "u1"), ("x", "<f4"), ("y", "<f4")]),
    "float64": np.dtype([(name, "<f8") for name in ("x", "y", "z", "intensity")]),
    "reflectivity": np.dtype([*XYZ.descr, ("reflectivity", "<u2")]),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("cloud_format", FORMATS)
def test_every_format_gives_the_points_and_their_intensities(cloud_format, layout):
    message = compressed_cloud(cloud(HEAD, POINTS, LAYOUTS[layout], height=8), cloud_format)
    found = decode_cloud(message, pose((1, 2, 3)), intensity=True)
    np.testing.assert_allclose(found, np.c_[np.add(POINTS, [1, 2, 3]), np.ones(120)], atol=1e-5)


def test_zlib_is_read_with_its_own_header_too():
    message = compressed_cloud(CLOUD, "zlib", zlib.compress(CLOUD.data))
    np.testing.assert_array_equal(decode_cloud(message, np.eye(4)), POINTS)


@pytest.mark.parametrize("cloud_format", FORMATS)
def test_an_empty_cloud_gives_no_points(cloud_format):
    empty = replace(CLOUD, width=0, row_step=0, data=CLOUD.data[:0])
    assert decode_cloud(compressed_cloud(empty, cloud_format), np.eye(4)).shape == (0, 3)


@pytest.mark.parametrize("cloud_format", FORMATS)
def test_a_bag_gives_the_points_of_the_plain_clouds(records, cloud_format, tmp_path):
    compressed = altered(records, LIDAR, lambda scan: compressed_cloud(scan, cloud_format), f"{LIDAR}/{cloud_format}")
    frames = frames_of(read_records(write_records(tmp_path / "bag", compressed)))
    for frame, expected in zip(frames, frames_of(records), strict=True):
        np.testing.assert_array_equal(frame.scans[f"{LIDAR}/{cloud_format}"], expected.scans[LIDAR])


def test_an_unknown_format_is_named_even_if_the_bag_defines_fewer_fields(tmp_path):
    definition = "std_msgs/Header header\nuint8[] compressed_data\nstring format"
    store = get_typestore(Stores.ROS2_JAZZY)
    store.register(get_types_from_msg(definition, COMPRESSED_CLOUD))
    data = store.serialize_cdr(store.types[COMPRESSED_CLOUD](HEAD, CLOUD.data, "odd"), COMPRESSED_CLOUD)
    schema, _ = store.generate_msgdef(COMPRESSED_CLOUD, ros_version=2)
    with open_bag(write_mcap(tmp_path / "odd.mcap", [(1, bytes(data))], COMPRESSED_CLOUD, schema, LIDAR)) as bag:
        [(_, message, _)] = bag.messages([LIDAR])
    with pytest.raises(InputError, match="compressed as 'odd', and only draco, zlib, zstd"):
        decode_cloud(message, np.eye(4))


def test_a_missing_draco_decoder_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "DracoPy", None)
    with pytest.raises(InputError, match=r"needs DracoPy.*pip install '.\[codecs\]'"):
        decode_cloud(compressed_cloud(CLOUD, "draco", b"DRACO"), np.eye(4))


@pytest.mark.parametrize(("cloud_format", "compress"), [("zlib", gzip.compress), ("zstd", zstandard.compress)])
def test_a_bomb_is_refused_without_being_unpacked(cloud_format, compress):
    message = compressed_cloud(CLOUD, cloud_format, compress(bytes(50_000_000)))
    tracemalloc.start()
    with pytest.raises(InputError, match="more than the 1,440 bytes"):
        decode_cloud(message, np.eye(4))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 1_000_000


@pytest.mark.parametrize("cloud_format", ["zlib", "zstd"])
def test_a_cloud_that_states_a_huge_size_is_refused(cloud_format):
    with pytest.raises(InputError, match="the limit is 1,073,741,824"):
        decode_cloud(replace(compressed_cloud(CLOUD, cloud_format), point_step=2**30), np.eye(4))


@pytest.mark.parametrize(("width", "cause"), [(120, "more than the 120 points"), (2**31, "80,000,000 in all")])
def test_a_draco_stream_that_states_a_huge_size_is_refused(width, cause):
    message = compressed_cloud(CLOUD, "draco", draco_stream(CLOUD, stated_points=2**31))
    with pytest.raises(InputError, match=cause):
        decode_cloud(replace(message, width=width), np.eye(4))


@pytest.mark.parametrize("cloud_format", FORMATS)
def test_any_damage_gives_finite_points_or_an_input_error(cloud_format):
    rng = np.random.default_rng(0)
    outcomes = set()
    for _ in range(500):
        data = compressed_cloud(CLOUD, cloud_format).compressed_data.copy()
        data[rng.integers(70)] = rng.integers(256)
        message = compressed_cloud(CLOUD, cloud_format, data[: rng.integers(2 * len(data))])
        try:
            points = decode_cloud(message, np.eye(4))
        except InputError:
            outcomes.add("refused")
        else:
            outcomes.add("finite" if np.isfinite(points).all() else "not finite")
    assert outcomes == {"finite", "refused"}


@pytest.mark.parametrize("preserve_order", [False, True], ids=["k-d tree", "sequential"])
def test_any_damage_to_a_quantised_draco_stream_gives_its_points_or_an_input_error(preserve_order):
    stream = pytest.importorskip("DracoPy").encode(POINTS, quantization_bits=14, preserve_order=preserve_order)
    outcomes = set()
    for data in damaged_bytes(stream, count=500):
        try:
            outcomes.add(all(len(values) <= len(POINTS) for values in decode_draco(data, len(POINTS))))
        except InputError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}
