from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from support import MS, header

from hyperdum_ros.sensors.streams import QUEUE
from hyperdum_ros.sensors.sync import Synchroniser

START = 1_000_000  # ms


def sent(topic, times_ms, delay_ms=5, clock_ms=0):
    """(arrival, topic, stamp, when it was really taken)."""
    return [(START + t + delay_ms, topic, 0 if clock_ms is None else START + t + clock_ms, t) for t in times_ms]


def run(*streams, sensors=("lidar", "camera")):
    """For each moment: its stamp, when it was released, and when each of its messages was taken."""
    sync, events, out = Synchroniser(sensors), sorted(event for stream in streams for event in stream), []
    for now in range(events[0][0], events[-1][0] + 200):
        moments = sync.poll(now * MS)
        while events and events[0][0] == now:
            _, topic, stamp, taken = events.pop(0)
            moments += sync.push(topic, SimpleNamespace(header=header(stamp * MS, ""), taken=taken), now * MS)
        out += [
            (m.stamp_ns // MS - START, now - START, {t: e[1].taken for t, e in m.messages.items()}) for m in moments
        ]
    return out


SCANS = sent("lidar", range(0, 3000, 100))


def test_a_faster_camera_gives_its_nearest_image_even_if_that_comes_after_the_scan():
    images = range(7, 3100, 33)
    moments = run(SCANS, sent("camera", images, delay_ms=60))
    assert [stamp for stamp, _, _ in moments] == list(range(0, 3000, 100))
    assert all(abs(taken["camera"] - stamp) <= 17 and released - stamp <= 77 for stamp, released, taken in moments)


def test_a_slower_camera_is_masked_between_its_images_and_not_waited_for():
    moments = run(SCANS, sent("camera", range(10, 3000, 500)))[6:]
    assert all(("camera" in taken) == (stamp % 500 == 0) for stamp, _, taken in moments)
    assert all(released - stamp <= 15 for stamp, released, _ in moments if stamp % 500 != 400)


def test_the_wait_is_bounded_and_ends_once_the_camera_is_dead():
    moments = run(SCANS, sent("camera", range(0, 1000, 100)))
    assert max(released - stamp for stamp, released, _ in moments) == 105
    assert all(
        released - stamp == 5 and list(taken) == ["lidar"] for stamp, released, taken in moments if stamp >= 1200
    )


def test_cameras_take_over_within_three_periods_and_the_lidar_rejoins_with_stamps_still_rising():
    moments = run(
        sent("lidar", [*range(0, 1001, 100), *range(2000, 3000, 100)], 60), sent("camera", range(10, 3000, 33))
    )
    assert all(a[0] < b[0] for a, b in pairwise(moments))
    assert min(released for _, released, taken in moments if "lidar" not in taken) <= 1060 + 300
    assert [stamp for stamp, _, taken in moments if stamp >= 2100 and "lidar" in taken] == list(range(2100, 3000, 100))


@pytest.mark.parametrize(
    ("lidar_clock", "camera_clock"), [(0, 37_000), (0, -900_000), (0, None), (None, 0), (None, None), (5000, 0)]
)
def test_another_clock_or_zero_stamps_pair_the_same_messages(lidar_clock, camera_clock):
    times = range(0, 3000, 100)
    moments = run(sent("lidar", times, 10, lidar_clock), sent("camera", times, 5, camera_clock))
    assert [taken for _, _, taken in moments] == [{"lidar": t, "camera": t} for t in times]
    assert all(a[0] < b[0] for a, b in pairwise(moments))


def test_a_camera_on_another_clock_leads_on_the_dead_lidars():
    moments = run(sent("lidar", range(0, 1000, 100)), sent("camera", range(0, 3000, 100), clock_ms=37_000))
    assert moments[-1][0] == 2900


@pytest.mark.parametrize("lap_ms", [500, 2000])
def test_a_bag_that_loops(lap_ms):
    times = range(0, lap_ms, 100)
    laps = [sent(t, times, lap * lap_ms + delay) for lap in range(3) for t, delay in (("lidar", 10), ("camera", 0))]
    assert [taken for _, _, taken in run(*laps)] == 3 * [{"lidar": t, "camera": t} for t in times]


def test_slow_sensors_and_pauses_lose_no_frame():
    times = [0, 1000, 2000, 2100, 2200, 2300, 2400, 2500, 2745, 2845, 3106, 9000, 9100]
    assert [taken for _, _, taken in run(sent("lidar", times, 10), sent("camera", times, 0))] == [
        {"lidar": t, "camera": t} for t in times
    ]


def test_a_second_lidar_joins_and_then_leads():
    moments = run(sent("a", range(0, 1000, 100)), sent("b", range(20, 2000, 100)), sensors=("a", "b"))
    assert (moments[5][2], moments[-1][2]) == ({"a": 500, "b": 520}, {"b": 1920})


@pytest.mark.parametrize("seed", range(10))
def test_under_random_loss_and_delay_stamps_rise_and_skew_is_bounded(seed):
    rng = np.random.default_rng(seed)
    streams = [
        sent(topic, [t for t in range(0, 4000, period) if rng.random() > 0.2], int(rng.integers(90)))
        for topic, period in (("lidar", 100), ("camera", int(rng.integers(20, 200))))
    ]
    moments = run(*streams)
    assert len(moments) > 25
    assert all(a[0] < b[0] for a, b in pairwise(moments))
    assert all(abs(t - stamp) <= 75 for stamp, _, taken in moments for t in taken.values())


def test_queues_are_bounded_even_on_a_clock_that_stands_still():
    sync = Synchroniser(("lidar", "camera"))
    released = sum(
        len(sync.push("lidar", SimpleNamespace(header=header(t * MS, "")), 0)) for t in range(1, 10_000, 100)
    )
    assert released >= 100 - QUEUE


def test_lost_messages_are_counted():
    sync = Synchroniser(("lidar",))
    for t in [*range(100, 2000, 100), 2200, 2300, 2500]:
        sync.push("lidar", SimpleNamespace(header=header(t * MS, "")), t * MS)
    assert sync.streams["lidar"].lost == 3


def test_a_lidar_whose_stamp_sticks_hands_over_to_the_camera():
    stuck = [(arrival, topic, min(stamp, START + 1000), taken) for arrival, topic, stamp, taken in SCANS]
    assert run(stuck, sent("camera", range(0, 3000, 100)))[-1][::2] == (2900, {"camera": 2900})


def test_a_lidar_on_an_earlier_clock_that_starts_late_takes_the_lead():
    moments = run(sent("lidar", range(1000, 3000, 100), 10, -900_000), sent("camera", range(0, 3000, 100)))
    assert [taken for _, _, taken in moments[-20:]] == [{"lidar": t, "camera": t} for t in range(1000, 3000, 100)]


@pytest.mark.parametrize("period_ms", [33, 100])
def test_a_camera_that_loses_images_does_not_keep_a_dead_lidar_alive(period_ms):
    images = [t for index, t in enumerate(range(0, 3000, period_ms)) if index % 3]
    moments = run(sent("lidar", range(0, 1001, 100)), sent("camera", images))
    assert min(stamp for stamp, _, taken in moments if "lidar" not in taken) <= 1000 + 300 + 3 * period_ms
