"""What an earlier commit stored in format 1 still opens, and gives the same results: see fixtures/format_1."""

import itertools
import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import yaml
from support import evaluate, read_frames, replay

from hyperdum_ros.learning.fitting.fit import fit
from hyperdum_ros.replay.evaluate import EvaluationOptions
from hyperdum_ros.runtime.model import WEIGHTS, read_arrays
from hyperdum_ros.settings import Settings
from hyperdum_ros.tasks.registry import load_model

ARCHIVE = Path(__file__).parent / "fixtures/format_1/format_1.tar.xz"
RESULT_OF = {"detector": "replay", "fitted": "evaluation/drive"}  # the stored frames of each model
ENGINES = ("onnxruntime", "torch")
RANGE_M = 25  # of the stored evaluation
TOLERANCE = 0.02  # in metres, radians, scores and uncertainties
MIN_COMPARED_SCORE = 0.3  # a box near the threshold may come and go with the rounding

pytestmark = pytest.mark.usefixtures("level_road")  # as the stored results took it to be


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format_1")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return folder


def assert_matches(found, expected):
    """Assert that `found` has each key of `expected`, at any depth, with about the same value."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_matches(found[key], value)
    else:
        assert found == pytest.approx(expected, abs=TOLERANCE)


def confident_boxes(frame):
    return [box for box in frame["detections"] if sum(box["scores"].values()) > MIN_COMPARED_SCORE]


def nearest_box(frame, box):
    return min(frame["detections"], key=lambda other: np.linalg.norm(np.subtract(other["center"], box["center"])))


@pytest.fixture(scope="module", params=list(itertools.product(RESULT_OF, ENGINES)), ids="-".join)
def frame_pairs(request, stored, tmp_path_factory):
    """Each stored frame, after the frame that has its stamp in a new replay."""
    name, engine = request.param
    out = tmp_path_factory.mktemp("replay")
    replay(stored / "drive", out, Settings(model=str(stored / name), engine=engine))
    by_stamp = {frame["stamp_ns"]: frame for frame in read_frames(out)}
    stored_frames = read_frames(stored / RESULT_OF[name])
    assert len(stored_frames) == 3
    return [(by_stamp[frame["stamp_ns"]], frame) for frame in stored_frames]


def test_a_model_gives_the_stored_detections(frame_pairs):
    for new, old in frame_pairs:
        assert len(confident_boxes(old)) >= 5
        for box in confident_boxes(old):
            assert_matches(nearest_box(new, box), box)


def test_a_model_gives_no_other_detections(frame_pairs):
    for new, old in frame_pairs:
        for box in confident_boxes(new):
            assert_matches(box, nearest_box(old, box))


def test_a_model_gives_the_stored_uncertainties_and_states(frame_pairs):
    for new, old in frame_pairs:
        assert len(old["sensors"]) == 3
        for topic, health in old["sensors"].items():
            # Day is told by the light, which is not measured in images as small as this model's.
            context = None if health["context"] == "day" else health["context"]
            assert_matches(new["sensors"][topic], health | {"context": context})


@pytest.mark.parametrize("name", RESULT_OF)
def test_a_model_is_written_again_without_loss(stored, name, tmp_path):
    copy = shutil.copytree(stored / name, tmp_path / name)
    load_model(copy).write()
    old_card = yaml.safe_load((stored / name / "card.yaml").read_text())
    new_card = yaml.safe_load((copy / "card.yaml").read_text())
    old_card["layout"] |= {"history_s": 0}  # what a card of format 1 means by saying nothing
    old_card["widths"] |= {"blocks": "full", "fault_stem": "resnet18"}
    assert {key: new_card[key] for key in old_card} == old_card
    for file in ("profiles.safetensors", "calibration.safetensors"):
        new_arrays = read_arrays(copy / file)
        for key, array in read_arrays(stored / name / file).items():
            np.testing.assert_array_equal(new_arrays[key], array, err_msg=key)


def test_a_second_fit_adds_its_context_to_the_stored_ones(stored, demo_bag, tmp_path):
    bags = [demo_bag, shutil.copytree(demo_bag, tmp_path / "again")]  # one has too few frames outside its fog
    fit(bags, tmp_path / "refitted", Settings(model=str(stored / "fitted")), "demo", label_topic="none")
    refitted = load_model(tmp_path / "refitted")
    assert [name.context for name in refitted.profiles["lidar_gate"].names] == ["day", "street", "demo"]
    assert len(refitted.card.about["fits"]) == 2


def test_fine_tuning_starts_from_the_stored_weights(stored):
    import torch

    from hyperdum_ros.hdc.gate import Gate
    from hyperdum_ros.learning.own_network import load_detector
    from hyperdum_ros.learning.training.inheritance import inherit

    parent = load_detector(stored / "fitted")
    gates = {step.name: Gate(step.gate) for step in parent.card.gates}
    modules = torch.nn.ModuleDict(parent.card.config.torch_modules() | gates)
    inherit(modules, parent, parent.card.config.classes)
    stored_weights = read_arrays(stored / "fitted" / WEIGHTS)
    for name, parameter in modules.named_parameters():
        np.testing.assert_array_equal(parameter.detach(), stored_weights[name], err_msg=name)


def test_a_study_starts_from_the_stored_untuned_head(stored):
    from hyperdum_ros.learning.own_network import load_detector
    from hyperdum_ros.research.study.encoders import untuned_detector

    head = untuned_detector(load_detector(stored / "fitted")).head
    stored_weights = read_arrays(stored / "fitted" / WEIGHTS)
    for name, tensor in head.state_dict().items():
        np.testing.assert_array_equal(tensor, stored_weights[f"untuned.{name}"], err_msg=name)


@pytest.fixture(scope="module")
def stored_metrics(stored):
    return json.loads((stored / "evaluation/summary.json").read_text())["metrics"]


@pytest.fixture(scope="module")
def metrics(stored, tmp_path_factory):
    """Those of a new evaluation of the same model, with the stored one as its baseline."""
    summary = evaluate(
        [stored / "drive"],
        tmp_path_factory.mktemp("evaluation"),
        EvaluationOptions(baseline=stored / "evaluation"),
        settings=Settings(model=str(stored / "fitted")),
        range_m=RANGE_M,
    )
    return summary["metrics"]


@pytest.mark.parametrize("group", ["vehicle", "person"])
def test_an_evaluation_gives_its_ap_as_a_baseline(metrics, stored_metrics, group):
    assert stored_metrics[f"{group}.ap"] > 0
    assert metrics[f"change.{group}.ap.before"] == pytest.approx(stored_metrics[f"{group}.ap"], abs=0.001)


@pytest.mark.parametrize("group", ["vehicle", "person"])
def test_an_evaluation_is_reproduced(metrics, stored_metrics, group):
    assert metrics[f"{group}.labels"] == stored_metrics[f"{group}.labels"]
    assert metrics[f"{group}.ap"] == pytest.approx(stored_metrics[f"{group}.ap"], abs=2)


def test_an_evaluation_names_only_metrics_that_still_exist(metrics, stored_metrics):
    lost = stored_metrics.keys() - metrics.keys()
    assert [name for name in lost if not name.startswith("context.looks_like_day.")] == []


def test_stored_gates_give_the_stored_uncertainty_and_weighting(stored):
    import torch

    from hyperdum_ros.hdc import attach

    example = read_arrays(stored / "gates_example.safetensors")
    network = torch.nn.Sequential(torch.nn.Identity())
    gates = attach(network, {"camera": "0"}).load(stored / "gates.safetensors")
    with torch.no_grad():
        weighted = network(torch.tensor(example["features"]))
    np.testing.assert_allclose(gates.uncertainty["camera"], example["uncertainty"], atol=1e-3)
    np.testing.assert_allclose(weighted, example["weighted"], rtol=1e-3)
    assert gates.context["camera"][:2] == ["day", "night"]
