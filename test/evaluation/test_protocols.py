"""The pinned figures are the official evaluators', from scripts/official_scores.py."""

import benchmark_cases as cases
import pytest
from support import evaluate

KITTI = {
    "car": [26.716, 33.759, 42.056, 32.643, 38.043, 47.971],
    "pedestrian": [18.25, 39.074, 42.393, 22.603, 43.797, 47.617],
    "cyclist": [9.097, 43.521, 47.095, 12.125, 47.256, 51.082],
}
NUSCENES = {"mean": 36.8693, "car": 35.8309, "pedestrian": 29.9393, "bicycle": 31.8226, "barrier": 35.9766}
AIMOTIVE = [57.2862, 57.4979]


def test_kitti_r40_is_the_devkits(tmp_path):
    bag = cases.kitti_case(tmp_path)
    metrics = evaluate([tmp_path / "training"], tmp_path / "out", protocol="kitti", detection_bag=bag)["metrics"]
    for kind, expected in KITTI.items():
        keys = (f"kitti.{kind}.{view}.{level}" for view in ("3d", "bev") for level in ("easy", "moderate", "hard"))
        assert [metrics[key] for key in keys] == pytest.approx(expected, abs=0.002)


def test_nuscenes_map_is_the_devkits(tmp_path):
    bag = cases.nuscenes_case(tmp_path)
    metrics = evaluate([tmp_path], tmp_path / "out", protocol="nuscenes", detection_bag=bag)["metrics"]
    assert {name: metrics[f"nuscenes.{name}.ap"] for name in NUSCENES} == pytest.approx(NUSCENES, abs=0.001)
    assert metrics["context.night.frames"] == 80


def test_aimotives_two_aps_are_its_authors(tmp_path):
    labels, found = ([((i + 1) * 10**8, boxes) for i, boxes in enumerate(part)] for part in cases.aimotive_case())
    bags = (
        cases.write_detections(tmp_path / "labels", labels, "/labels"),
        cases.write_detections(tmp_path / "found", found),
    )
    metrics = evaluate(bags[:1], tmp_path / "out", protocol="aimotive", detection_bag=bags[1])["metrics"]
    assert [metrics["aimotive.all_point"], metrics["aimotive.11_point"]] == pytest.approx(AIMOTIVE, abs=0.001)
