"""The pinned figures are the official evaluators', from scripts/official_scores.py."""

import benchmark_cases as cases
import pytest
from support import evaluate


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
