"""The benchmarks run, and their peers are what they claim to be. No time is asserted."""

import math
from types import SimpleNamespace

import pytest
from support import hyperdum_with_few_repeats

from hyperdum_ros.learning.porting.presets.openpcdet import read_openpcdet
from hyperdum_ros.research.bench import timing
from hyperdum_ros.research.bench.point_pillars import PointPillars
from hyperdum_ros.research.bench.shipped_models import kitti_point_pillars
from hyperdum_ros.research.bench.timing import WARM_UP_ROUNDS, time_interleaved
from hyperdum_ros.settings import Settings


def test_contenders_take_turns():
    calls = []
    contenders = {"a": lambda: calls.append("a"), "b": lambda: calls.append("b")}
    time_interleaved(contenders, rounds=2, calls_per_round={"b": 2})
    assert calls == ["a", "b", "b"] * (WARM_UP_ROUNDS + 2)


def test_the_warm_up_is_not_counted(monkeypatch):
    elapsed_s = []
    clock = SimpleNamespace(perf_counter=lambda: sum(elapsed_s), sleep=elapsed_s.append)
    monkeypatch.setattr(timing, "time", clock)
    durations_s = iter([0.3] * WARM_UP_ROUNDS + [0.001, 0.003])

    timings = time_interleaved({"slow at first": lambda: clock.sleep(next(durations_s))}, rounds=2)

    assert timings["slow at first"].median_ms == pytest.approx(2)
    assert timings["slow at first"].p99_ms == pytest.approx(2.98)


def test_point_pillars_has_its_published_size():
    network = PointPillars(range_m=51.2)
    parameter_count = sum(parameter.numel() for parameter in network.parameters())
    assert network.cells == 640
    assert 4.7e6 < parameter_count < 4.9e6


def test_the_preset_reads_the_benchmarks_point_pillars_at_its_published_size(tmp_path):
    model = kitti_point_pillars()
    model.write(tmp_path)
    shipped = read_openpcdet(tmp_path)
    parameter_count = sum(math.prod(weight.dims) for weight in shipped.graph.graph.initializer)
    assert shipped.description.lidar.cells == (496, 432)
    assert 4.7e6 < parameter_count < 4.9e6


def test_settings_become_flags_for_a_benchmarked_process():
    settings = Settings(camera_topics=("none",), body_m=(-1.0, 2.0, -1.0, 1.0), threads=1)
    assert settings.as_flags() == ["--camera-topic=none", "--body-m", "-1.0", "2.0", "-1.0", "1.0", "--threads=1"]


def test_the_command_prints_every_row(demo_bag):
    done = hyperdum_with_few_repeats("bench", demo_bag, "--rounds", 1, "--long-frames", 40)
    assert done.returncode == 0, done.stderr
    for row in ("PointPillars", "torch-hd", "in-place scale", "share of a frame", "12 cam.", "whole replay", "peak"):
        assert row in done.stdout
