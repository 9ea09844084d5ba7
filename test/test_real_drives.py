"""The shipped model on drives that it was not trained on."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from support import CAMERA, LIDAR, frames_of, read_frames, read_records

from hyperdum_ros.data.corruptions import fog
from hyperdum_ros.evaluation.replay import replay
from hyperdum_ros.pipeline import Pipeline
from hyperdum_ros.settings import Settings

LIDAR_BASELINE = {"kitti-0001": 83.6, "astyx-overcast-2": 40.3, "nuscenes-0916": 31.7, "aimotive-night": 62.0}


def test_vehicle_ap_clears_the_plain_lidar_baseline(real_bag, shared, drive_tool, tmp_path):
    gains = []
    for name, baseline in LIDAR_BASELINE.items():
        replay(real_bag(f"val/{name}"), tmp_path / name, Settings())
        drive = json.loads(shared(f"drives/val/{name}/drive.json").read_text())
        scores = drive_tool("score").score(read_frames(tmp_path / name), drive)
        assert scores["frames_missing"] == 0
        gains.append(scores["vehicle_ap"] - baseline)
    assert np.mean(gains) >= 0
    assert min(gains) >= -5


@pytest.mark.parametrize("name", LIDAR_BASELINE)
@pytest.mark.parametrize("faulty", [CAMERA, LIDAR])
def test_a_fault_raises_that_sensors_uncertainty_and_lowers_its_weight_alone(real_bag, pipeline, name, faulty):
    clean_run, faulty_run, rng = (
        Pipeline(model=pipeline.model),
        Pipeline(model=pipeline.model),
        np.random.default_rng(0),
    )
    for frame in frames_of(read_records(real_bag(f"val/{name}"), seconds=4))[:4]:
        if faulty == LIDAR:
            spoilt = replace(frame, scans={LIDAR: fog(frame.points, 1, rng)})
        else:
            black = replace(frame.images[CAMERA], pixels=np.zeros_like(frame.images[CAMERA].pixels))
            spoilt = replace(frame, images=frame.images | {CAMERA: black})
        before, after = clean_run.process(frame).sensors, faulty_run.process(spoilt).sensors
        assert after[faulty].uncertainty > max(before[faulty].uncertainty + 0.2, 0.5)
        assert after[faulty].weight < before[faulty].weight - 0.05
        assert all(after[topic] == before[topic] for topic in before if topic != faulty)
    assert (before[faulty].state, after[faulty].state) == ("ok", "degraded")


def test_a_luminar_recording_with_no_transforms_replays_in_its_own_frame(shared, tmp_path):
    summary = replay(shared("samples/luminar.bag"), tmp_path, Settings())
    assert summary["frames"] == 5
    assert re.search(r"no base_link.*road was found 3\.[0-3] m under it", summary["warnings"][0])  # on a truck
    assert {frame["frame_id"] for frame in read_frames(tmp_path)} == {"luminar_lidar"}
