from dataclasses import replace

import numpy as np
import pytest

from hyperdum_ros.frame import Frame
from hyperdum_ros.rotations import turn
from hyperdum_ros.tasks.detection.history import MAX_POINTS, ScanHistory

LIDAR = "/lidar"
POST = np.array([20, 5, 1.0])  # in the odometry frame


def frame_at(time_s):
    """Return the frame of a vehicle on a rising bend, whose flattened scan holds the post and a point of the road."""
    pose = np.eye(4)
    pose[:3, :3] = turn(0.3 * time_s)
    pose[:3, 3] = [8 * time_s, time_s**2, 0.5 * time_s]
    post = (POST - pose[:3, 3] * [1, 1, 0]) @ pose[:3, :3]
    scan = np.array([post, [5, 0, 0.05]], np.float32)
    return Frame(round(time_s * 1e9), "base_link", {LIDAR: scan}, {}, pose=pose)


def drive(history, steps, nominal=(LIDAR,)):
    for step in steps:
        history.advance(frame_at(step / 10))
        history.remember(nominal)


@pytest.fixture
def history():
    """A history that has seen two seconds at 10 Hz."""
    history = ScanHistory(1.1)
    drive(history, range(20))
    return history


def test_what_stands_still_lands_on_itself_and_the_road_is_left_out(history):
    now = frame_at(2)
    np.testing.assert_allclose(history.advance(now), [now.points[0]] * 4, atol=1e-3)


def test_a_lidars_scans_are_forgotten_once_it_is_faulty(history):
    drive(history, [20], nominal=[])
    assert not len(history.advance(frame_at(2.1)))


@pytest.mark.parametrize(
    "frame",
    [
        frame_at(2).without([LIDAR]),
        replace(frame_at(2), scans={LIDAR: None, "/other": frame_at(2).points}),
        replace(frame_at(2), pose=None),
        replace(frame_at(2), pose=np.eye(4)),
        replace(frame_at(2), frame_id="other"),
        frame_at(0.5),
        frame_at(5),
    ],
    ids=["blind", "one of two dies", "no odometry", "odometry resets", "another frame", "clock jumps back", "gap"],
)
def test_nothing_is_shown_that_cannot_be_trusted(history, frame):
    assert not len(history.advance(frame))


def test_a_dense_scan_takes_bounded_memory():
    history = ScanHistory(1.1)
    scan = np.random.default_rng(0).uniform([-90, -90, 0], [90, 90, 4], (200_000, 3)).astype(np.float32)
    history.advance(frame_at(0).having({LIDAR: scan}))
    history.remember(nominal=[LIDAR])
    assert len(history.advance(frame_at(0.1))) == MAX_POINTS
