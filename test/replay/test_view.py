"""`hyperdum view`, by what Rerun reads back from the file that it saves."""

import json
import os
import shutil
import sys
import tarfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from support import CAMERA, LIDAR, ROOT, frames_of, hyperdum, read_frames, read_records, replay, write_records

from hyperdum_ros.data.bags.bag import Span
from hyperdum_ros.data.corruptions.injection import Injection
from hyperdum_ros.errors import InputError

pytest.importorskip("rerun")
from rerun.chunk import RrdReader

from hyperdum_ros.replay.viewer.stream import view

FRAMES = 5
CAMERA_DIES_S = 0.25


def logged_in(path):
    """Return the values in a file, by entity and component, and then by the frame's tenths of a second."""
    logged = defaultdict(dict)
    for chunk in RrdReader(path).stream():
        if "time" in chunk.timeline_names:
            batch = chunk.to_record_batch()
            tenths = [round(time_ns / 1e8) for time_ns in batch["time"].cast("int64").to_pylist()]
            for component in (name for name in batch.schema.names if ":" in name):
                values = zip(tenths, batch[component], strict=True)
                logged[chunk.entity_path, component] |= {at: value.values for at, value in values if value.is_valid}
    return logged


@pytest.fixture(scope="module")
def out(demo_bag, tmp_path_factory):
    out = tmp_path_factory.mktemp("viewed") / "out"
    replay(demo_bag, out, span=Span(0, 0.45), faults=(Injection("dead", sensor=CAMERA, from_s=CAMERA_DIES_S),))
    return out


@pytest.fixture(scope="module")
def saved(out):
    done = hyperdum("view", out, "--save", out.parent / "new/drive.rrd")
    assert done.returncode == 0, done.stderr
    assert "Warning" not in done.stderr
    return out.parent / "new/drive.rrd"


@pytest.fixture(scope="module")
def logged(saved):
    return logged_in(saved)


@pytest.mark.parametrize(
    ("entity", "component"),
    [
        ("/world/labels", "Boxes3D:centers"),
        ("/world/grid", "GridMap:data"),
        ("/world/obstacles", "LineStrips3D:strips"),
        ("/world/visibility", "LineStrips3D:strips"),
        ("/heat/lidar", "EncodedImage:blob"),
    ],
)
def test_every_frame_has(logged, entity, component):
    assert sorted(logged[entity, component]) == list(range(FRAMES))


def test_the_file_has_a_layout(saved):
    assert RrdReader(saved).blueprints()


def test_the_scans_are_the_bags(logged, demo_bag):
    for index, frame in enumerate(frames_of(read_records(demo_bag, seconds=0.45))):
        points = logged["/world/scans/lidar", "Points3D:positions"][index].flatten().to_numpy().reshape(-1, 3)
        np.testing.assert_allclose(points, frame.scans[LIDAR])


def test_the_boxes_tracks_and_uncertainties_are_the_results(logged, out):
    line = read_frames(out)[-1]
    centres = [box["center"] for box in line["detections"] if sum(box["scores"].values()) >= 0.3]
    ids = [f"#{track['id']}" for track in line["tracks"] if sum(track["scores"].values()) >= 0.3]
    assert centres
    assert ids
    np.testing.assert_allclose(logged["/world/detections", "Boxes3D:centers"][4].to_pylist(), centres, atol=1e-4)
    assert logged["/world/velocities", "Arrows3D:labels"][4].to_pylist() == ids
    assert logged["/uncertainty/camera_front", "Scalars:scalars"][4].to_pylist() == [1]


def test_a_dead_cameras_image_does_not_stay_in_view(logged):
    assert sorted(logged["/world/cameras/camera_front/image", "EncodedImage:blob"]) == [0, 1, 2]
    assert sorted(logged["/world/cameras/camera_front/image", "Clear:is_recursive"]) == [3, 4]


def test_a_span_has_only_its_frames(out, tmp_path):
    view(out, tmp_path / "part.rrd", Span(0.15, 0.2))
    assert sorted(logged_in(tmp_path / "part.rrd")["/world/scans/lidar", "Points3D:positions"]) == [2, 3]


def test_a_span_outside_the_results_is_refused(out, tmp_path):
    with pytest.raises(InputError, match=r"have frames from 0\.0 to 0\.4 s"):
        view(out, tmp_path / "none.rrd", Span(2))


def test_a_folder_without_results_is_refused(demo_bag, tmp_path):
    with pytest.raises(InputError, match=r"has no summary\.json"):
        view(demo_bag, tmp_path / "none.rrd")


class TestWithAScreen:
    @pytest.fixture(autouse=True)
    def started(self, monkeypatch):
        """The options with which a viewer would have been started, from an environment that is not active."""
        started = {}
        monkeypatch.setenv("DISPLAY", ":0")
        monkeypatch.setenv("PATH", os.defpath)
        monkeypatch.setattr("rerun.spawn", started.update)
        return started

    def test_the_environments_own_viewer_is_started(self, out, started):
        view(out, span=Span(0, 0.05))
        assert started["executable_path"] == str(Path(sys.executable).with_name("rerun"))

    def test_a_viewer_that_is_closed_ends_the_command_with_a_message(self, out, monkeypatch):
        def flush(recording, **options):
            raise RuntimeError("gRPC has been unable to connect")

        monkeypatch.setattr("rerun.RecordingStream.flush", flush)
        with pytest.raises(InputError, match="viewer was closed"):
            view(out, span=Span(0, 0.05))


class TestABagThatHasMoved:
    @pytest.fixture
    def moved(self, out, tmp_path):
        moved = shutil.copytree(out, tmp_path / "a/b/out")
        summary = json.loads((moved / "summary.json").read_text())
        summary["source"]["path"] = str(tmp_path / "gone/drive")
        (moved / "summary.json").write_text(json.dumps(summary))
        return moved

    def test_is_asked_for(self, moved, tmp_path):
        with pytest.raises(InputError, match=r"no longer at .*gone/drive\. Give its path with --bag"):
            view(moved, tmp_path / "drive.rrd")

    def test_is_found_beside_the_results(self, moved, demo_bag, tmp_path):
        (moved.parent / demo_bag.name).symlink_to(demo_bag)
        assert view(moved, tmp_path / "drive.rrd", Span(0, 0.05)).frames == 1

    def test_is_not_mistaken_for_another(self, moved, demo_bag, tmp_path):
        records = read_records(demo_bag, seconds=0.45)
        for _, message, _ in records:
            if hasattr(message, "header"):
                message.header.stamp.sec += 100
        other = write_records(tmp_path / "other", records)
        with pytest.raises(InputError, match="lacks 5 of 5 frames"):
            view(moved, tmp_path / "drive.rrd", drive=other)
        assert not (tmp_path / "drive.rrd").exists()

    def test_is_not_mistaken_for_the_bag_of_the_results(self, moved, tmp_path):
        with pytest.raises(InputError, match=f"has no {LIDAR}"):
            view(moved, tmp_path / "drive.rrd", drive=moved / "detections")

    def test_has_its_rig_file_found_beside_the_results(self, moved, demo_bag, tmp_path):
        summary = json.loads((moved / "summary.json").read_text())
        summary["source"]["settings"]["rig"] = str(tmp_path / "gone/rig.yaml")
        (moved / "summary.json").write_text(json.dumps(summary))
        with pytest.raises(InputError, match=r"no longer at .*gone/rig\.yaml\. Put it beside"):
            view(moved, tmp_path / "drive.rrd", drive=demo_bag)
        (moved.parent / "rig.yaml").write_text("frames:")
        assert view(moved, tmp_path / "drive.rrd", Span(0, 0.05), demo_bag).frames == 1


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("frames.jsonl", lambda text: ""),
        ("frames.jsonl", lambda text: text.splitlines()[0]),
        ("frames.jsonl", lambda text: text.splitlines()[0] + "\n{}"),
        ("frames.jsonl", lambda text: text.replace('"center"', '"centre"')),
        ("summary.json", lambda text: text[:500]),
        ("summary.json", lambda text: text.replace('"sensors"', '"censors"')),
    ],
)
def test_damaged_results_are_refused(out, tmp_path, name, damage):
    file = shutil.copytree(out, tmp_path / "out") / name
    file.write_text(damage(file.read_text()))
    with pytest.raises(InputError, match="Replay the bag again"):
        view(file.parent, tmp_path / "drive.rrd")
    assert not (tmp_path / "drive.rrd").exists()


@pytest.mark.parametrize("name", ["replay", "evaluation"])
def test_results_of_format_1_open(name, tmp_path):
    with tarfile.open(ROOT / "test/fixtures/format_1/format_1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    shown = view(tmp_path / name, tmp_path / "old.rrd")
    logged = logged_in(tmp_path / "old.rrd")
    assert len(logged["/world/scans/lidar", "Points3D:positions"]) == shown.frames == 3
    assert len(logged["/world/detections", "Boxes3D:centers"]) == 3
