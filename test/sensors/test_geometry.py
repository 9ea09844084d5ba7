from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support import MS, make, pose, tf

from hyperdum_ros.errors import InputError
from hyperdum_ros.rotations import from_quaternion, from_roll_pitch_yaw, to_quaternion
from hyperdum_ros.sensors.cameras import decode_camera
from hyperdum_ros.sensors.transforms import MissingTransformError, TransformTree

K = np.array([[500, 0, 320], [0, 510, 240], [0, 0, 1.0]])
INFO = make("sensor_msgs/CameraInfo", width=640, height=480, k=K.ravel(), p=np.c_[K, np.zeros(3)].ravel())
POINTS = np.random.default_rng(0).uniform([-3, -2, 7], [3, 2, 20], (50, 3))
X, Y = (POINTS[:, :2] / POINTS[:, 2:]).T
R2 = X**2 + Y**2


def brown(k1, k2, p1, p2, k3, k4=0, k5=0, k6=0):
    radial = (1 + k1 * R2 + k2 * R2**2 + k3 * R2**3) / (1 + k4 * R2 + k5 * R2**2 + k6 * R2**3)
    return X * radial + 2 * p1 * X * Y + p2 * (R2 + 2 * X**2), Y * radial + p1 * (R2 + 2 * Y**2) + 2 * p2 * X * Y


def kannala(*k):
    angle = np.arctan(R2**0.5)
    scale = angle * (1 + sum(term * angle ** (2 * i + 2) for i, term in enumerate(k))) / R2**0.5
    return X * scale, Y * scale


@pytest.mark.parametrize(
    ("name", "model", "d"),
    [
        ("plumb_bob", brown, (-0.3, 0.08, 0.002, -0.001, 0.01)),
        ("rational_polynomial", brown, (0.4, 0.1, 0.002, -0.001, 0.01, 0.6, 0.2, 0.02)),
        ("equidistant", kannala, (0.05, -0.01, 0.003, 0.001)),
        ("equidistant", kannala, (0, 0, 0, 0)),
    ],
)
def test_lens_models_follow_their_formulas_both_ways(name, model, d):
    camera = decode_camera(replace(INFO, distortion_model=name, d=np.array(d, float)), np.eye(4), rectified=False)
    pixels = np.transpose(model(*d)) * [500, 510] + [320, 240]
    np.testing.assert_allclose(camera.project(POINTS), pixels, atol=1e-6)
    np.testing.assert_allclose(camera.rays(pixels), POINTS / POINTS[:, 2:], atol=1e-3)


def test_a_rectified_image_follows_p_with_its_stereo_offset_and_no_distortion():
    p = np.array([[450, 0, 300, -450 * 0.54], [0, 450, 250, 0], [0, 0, 1, 0]])
    info = replace(INFO, p=p.ravel(), d=np.array([-0.3, 0, 0, 0, 0]), distortion_model="plumb_bob")
    expected = np.c_[POINTS, np.ones(50)] @ p.T
    np.testing.assert_allclose(decode_camera(info, np.eye(4), True).project(POINTS), expected[:, :2] / expected[:, 2:])


def test_a_region_of_interest_and_binning():
    roi = make("sensor_msgs/RegionOfInterest", x_offset=100, y_offset=60, width=400, height=200)
    camera = decode_camera(replace(INFO, roi=roi, binning_x=2, binning_y=2), np.eye(4), False).resized(200, 100)
    np.testing.assert_allclose(camera.project(POINTS), (np.c_[500 * X + 220, 510 * Y + 180] + 0.5) / 2 - 0.5)


@pytest.mark.parametrize(
    ("info", "cause"),
    [
        (make("sensor_msgs/CameraInfo"), "calibrate"),
        (replace(INFO, k=np.full(9, np.nan)), "calibrate"),
        (replace(INFO, d=np.ones(2), distortion_model="mei"), "plumb_bob"),
    ],
)
def test_an_unusable_calibration_says_why(info, cause):
    with pytest.raises(InputError, match=cause):
        decode_camera(info, np.eye(4), False)


def test_rotations_agree_with_scipy():
    for rotation in [*Rotation.random(200, 0), Rotation.identity(), *Rotation.from_rotvec(np.pi * np.eye(3))]:
        matrix = rotation.as_matrix()
        np.testing.assert_allclose(from_quaternion(-2 * rotation.as_quat()), matrix, atol=1e-9)
        np.testing.assert_allclose(Rotation.from_quat(to_quaternion(matrix)).as_matrix(), matrix, atol=1e-5)
    np.testing.assert_allclose(
        from_roll_pitch_yaw(0.1, 0.2, 0.3), Rotation.from_euler("xyz", [0.1, 0.2, 0.3]).as_matrix()
    )


def test_chains_run_up_and_down_across_publishers_and_slashes():
    a, b, c, tree = (
        pose((1, 0, 0), (0, 0, 90)),
        pose((0, 2, 0), (180, 0, 0)),
        pose((0, 0, 3), (0, 20, 0)),
        TransformTree(),
    )
    tree.add(tf(("/rack", "lidar", b)))
    tree.add(tf(("chassis", "/rack", a), ("chassis", "base_link", c)), static=False)
    np.testing.assert_allclose(tree.lookup("base_link", "/lidar"), np.linalg.inv(c) @ a @ b, atol=1e-9)


def test_loops_and_broken_transforms_are_missing_and_no_hang():
    tree, broken = TransformTree(), tf(("base_link", "a", pose((np.nan, 0, 0))), ("base_link", "b", pose()))
    broken.transforms[1].transform.rotation.w = 0.0
    tree.add(broken)
    tree.add(tf(("c", "d", pose()), ("d", "c", pose())))
    for frame in "abc":
        with pytest.raises(MissingTransformError, match="known frames: c, d"):
            tree.lookup("base_link", frame)


def test_motion_follows_odometry_and_not_the_maps_jumps():
    def odometry(ms):
        return pose((ms / 100, 0, 0), (0, 0, ms / 100))

    tree, offset = TransformTree(), pose((0.5, 0, 0.3))
    for ms in range(0, 201, 20):
        edges = (
            ("map", "odom", pose((ms, 0, 0))),
            ("odom", "footprint", odometry(ms)),
            ("footprint", "base_link", offset),
        )
        tree.add(tf(*edges, stamp_ns=ms * MS), static=False)
    expected = np.linalg.inv(odometry(230) @ offset) @ odometry(150) @ offset
    np.testing.assert_allclose(tree.motion("base_link", 150 * MS, 230 * MS), expected, atol=1e-6)
    assert tree.motion("base_link", 150 * MS, 900 * MS) is None
