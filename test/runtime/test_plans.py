from collections import defaultdict
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from hyperdum_ros.runtime.device_engine import DeviceEngine
from hyperdum_ros.runtime.engine import run_steps
from hyperdum_ros.runtime.plans import Buffer, BufferSpec, StreamScheduler
from hyperdum_ros.sensors.probe import probe_frame

CPU = torch.device("cpu")
INPUT_NAMES = ("raster", "sweeps", "strips", "table", "radar_raster", "radar_sweeps")


class FakeStream:
    """Records the streams that it waits for, directly or through others."""

    def __init__(self):
        self.waits_for = set()

    def wait_stream(self, other):
        self.waits_for |= {other, *other.waits_for}


def run_fake_step(step, *inputs):
    """Return new objects for tensors, except that a gate returns its own features."""
    if step.gate:
        return [inputs[0], object()]
    return [object() for _ in step.outputs]


class TestStreamScheduler:
    @pytest.fixture
    def streams(self, model, monkeypatch):
        """The streams after one frame of the shipped model."""
        main = FakeStream()
        by_step = defaultdict(FakeStream)
        monkeypatch.setattr(torch.cuda, "current_stream", lambda: main)
        monkeypatch.setattr(torch.cuda, "stream", nullcontext)

        scheduler = StreamScheduler(by_step)
        runners = {}
        for step in model.card.steps:
            runners[step.name] = partial(scheduler.run, step.name, partial(run_fake_step, step))
        run_steps(model.card, runners, {name: object() for name in INPUT_NAMES})
        scheduler.join()
        return SimpleNamespace(main=main, by_step=dict(by_step))

    def test_each_step_waits_for_what_it_needs_and_for_no_other_sensor(self, model, streams):
        def steps_before(name):
            waits_for = streams.by_step[name].waits_for
            return {other for other, stream in streams.by_step.items() if stream in waits_for}

        assert steps_before("camera_encoder") == set()
        assert steps_before("lidar_symptoms") == set()
        assert steps_before("lidar_gate") == {"lidar_encoder", "lidar_symptoms"}
        assert steps_before("head") == {step.name for step in model.card.steps} - {"head"}

    def test_every_step_forks_from_the_main_stream_and_joins_it_again(self, streams):
        for stream in streams.by_step.values():
            assert streams.main in stream.waits_for
            assert stream in streams.main.waits_for


def test_a_buffer_keeps_nothing_of_a_longer_scan():
    capacity = 64
    buffer = Buffer(BufferSpec((capacity, 3), np.dtype(np.float32)), CPU)
    rng = np.random.default_rng(0)
    for count in (10, capacity, 0, *rng.integers(capacity + 1, size=20)):
        points = rng.random((count, 3), np.float32)
        buffer.upload(points)
        padding = np.full((capacity - count, 3), np.nan)
        np.testing.assert_array_equal(buffer.tensor, np.r_[points, padding])


def test_a_sensor_that_fades_or_drops_out_needs_no_new_plan(pipeline):
    def return_zeros(step, *inputs):
        return [torch.zeros(1) for _ in step.outputs]

    card = pipeline.model.card
    engine = DeviceEngine("stand-in", card, {step.name: partial(return_zeros, step) for step in card.steps}, CPU)
    frame = probe_frame(cameras=2, points=70_000)
    changes = [{}, {"/lidar_0": frame.points[:99].astype(float)}, {"/lidar_0": None}, {"/camera_1": None}]
    engine.run(pipeline.task.inputs(probe_frame(cameras=1)))  # another rig, whose plan has room for fewer points
    for change in changes:
        engine.run(pipeline.task.inputs(frame.having(change)))
    assert len(engine._plans) == 2
