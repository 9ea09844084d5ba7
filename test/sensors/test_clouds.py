from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from rosbags.typesys import Stores, get_typestore
from support import XYZ, cloud, make, pose

from hyperdum_ros.errors import InputError
from hyperdum_ros.sensors.clouds import decode_cloud

HEAD = make("std_msgs/Header")
POINTS = np.random.default_rng(0).uniform(-60, 60, (120, 3)).astype(np.float32)
PADDED = {"names": ["x", "y", "z", "intensity"], "formats": ["<f4"] * 4, "offsets": [0, 4, 8, 16], "itemsize": 32}
FORMS = {
    "plain": {},
    "reordered and unaligned": {
        "dtype": np.dtype([("i", "u1"), ("z", "<f4"), ("x", "<f4"), ("ring", "<u2"), ("y", "<f4")])
    },
    "padded": {"dtype": np.dtype(PADDED)},
    "float64": {"dtype": np.dtype([(name, "<f8") for name in "xyz"])},
    "big-endian": {"dtype": XYZ.newbyteorder(">")},
    "uint16 reflectivity": {"dtype": np.dtype([*XYZ.descr, ("reflectivity", "<u2")])},
    "organised": {"height": 8},
    "padded rows": {"height": 8, "row_padding": 5},
    "row_step 0": {"height": 8, "row_step": 0},
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_points(form):
    mount = pose((1, 2, 3), (10, 20, 30))
    found = decode_cloud(cloud(HEAD, POINTS, **FORMS[form]), mount)
    np.testing.assert_allclose(found, POINTS @ mount[:3, :3].T + mount[:3, 3], atol=1e-4)


def test_beams_with_no_echo_are_dropped_before_the_mount_moves_them():
    blanks = np.array([[0, 0, 0], [np.nan, 1, 1], [1, np.inf, 1], [1, 1, 3e38]])
    np.testing.assert_allclose(
        decode_cloud(cloud(HEAD, np.r_[blanks, POINTS]), pose((0, 0, 2))), np.add(POINTS, [0, 0, 2]), atol=1e-5
    )


def test_livox_and_empty_clouds():
    livox = SimpleNamespace(points=[SimpleNamespace(x=x, y=y, z=z) for x, y, z in [*POINTS, (0, 0, 0)]])
    np.testing.assert_array_equal(decode_cloud(livox, np.eye(4)), POINTS)
    for empty in (SimpleNamespace(points=[]), make("sensor_msgs/PointCloud2")):
        assert decode_cloud(empty, np.eye(4)).shape == (0, 3)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"width": 121}, "do not hold"),
        ({"fields": []}, "no float field 'x'"),
        ({"point_step": 8}, "ends outside"),
        ({"width": 2**31}, "limit"),
    ],
)
def test_a_malformed_cloud_names_its_fault(change, cause):
    with pytest.raises(InputError, match=cause):
        decode_cloud(replace(cloud(HEAD, POINTS), **change), np.eye(4))


def test_any_header_gives_finite_points_or_an_input_error():
    rng, outcomes = np.random.default_rng(0), set()
    for _ in range(2000):
        message = cloud(HEAD, POINTS, height=4)
        message.data = rng.integers(256, size=len(message.data), dtype=np.uint8)
        target, name = [(message, n) for n in ("height", "width", "point_step", "row_step")][rng.integers(4)]
        if rng.random() < 0.3:
            target, name = message.fields[rng.integers(3)], ("offset", "datatype")[rng.integers(2)]
        setattr(target, name, int(rng.choice([0, 1, 3, 8, 12, 30, 361, 2**32 - 1])))
        try:
            outcomes.add(bool(np.isfinite(decode_cloud(message, np.eye(4))).all()))
        except InputError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}


def test_a_real_ouster_cloud(shared):
    mcap = pytest.importorskip("mcap.reader")
    with shared("samples/ouster.mcap").open("rb") as file:
        raw = next(m.data for schema, _, m in mcap.make_reader(file).iter_messages() if "PointCloud2" in schema.name)
    message = get_typestore(Stores.ROS1_NOETIC).deserialize_ros1(raw, "sensor_msgs/msg/PointCloud2")
    table = np.frombuffer(message.data, "<f4").reshape(64 * 2048, 12)[:, :3]
    np.testing.assert_array_equal(decode_cloud(message, np.eye(4)), table[table.any(1)])
    assert table.any(1).sum() == 45_716


def test_it_agrees_with_sensor_msgs_py():
    library = pytest.importorskip("sensor_msgs_py.point_cloud2")
    message = library.create_cloud_xyz32(pytest.importorskip("std_msgs.msg").Header(), POINTS.tolist())
    np.testing.assert_array_equal(
        decode_cloud(message, np.eye(4)), [list(point) for point in library.read_points(message)]
    )
