import shutil

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from support import assert_same_boxes, frames_of, hyperdum, write_records

from hyperdum_ros.data.bag import open_bag
from hyperdum_ros.detection.layout import Layout
from hyperdum_ros.errors import InputError
from hyperdum_ros.learning import loop
from hyperdum_ros.learning.crops import Crops
from hyperdum_ros.learning.examples import bag_examples, simulated_examples, split
from hyperdum_ros.learning.losses import detection_losses
from hyperdum_ros.networks.detector import Detector, Widths
from hyperdum_ros.pipeline import Pipeline
from hyperdum_ros.settings import Settings


def test_a_resumed_run_ends_where_an_unbroken_one_does(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_EVERY_S", 0)

    def trained(folder, fail_at=None):
        torch.manual_seed(0)
        model, calls = torch.nn.Conv2d(2, 2, 3), []

        def losses(rng):
            calls.append(None)
            if len(calls) == fail_at:
                raise KeyboardInterrupt
            return {"loss": model(torch.from_numpy(rng.random((1, 2, 5, 5), "f4"))).square().mean()}

        folder.mkdir(exist_ok=True)
        loop.optimise(model, losses, 8, 0.1, folder / "stage.pt")
        return model.weight, len(calls)

    with pytest.raises(KeyboardInterrupt):
        trained(tmp_path / "broken", fail_at=4)
    (resumed, steps), (unbroken, _) = trained(tmp_path / "broken"), trained(tmp_path / "whole")
    assert steps == 5
    assert torch.equal(resumed, unbroken)


def test_the_detector_learns_a_batch(tmp_path):
    trained, held_out = split(simulated_examples(9, Layout()))
    assert (len(trained), len(held_out)) == (8, 1)
    batch, detector, totals = (
        Crops(trained, Layout()).batch(np.random.default_rng(0), "cpu"),
        Detector(Layout(), Widths(8, 8, (8, 8, 8))),
        [],
    )
    camera = detector.camera_encoder(batch["strips"])[0].detach()
    detector.camera_encoder.requires_grad_(False)
    detector.lidar_symptoms.requires_grad_(False)

    def losses(_):
        terms = detection_losses(detector.head(detector.lidar_encoder(batch["raster"]), camera, batch["table"]), batch)
        totals.append(sum(terms.values()).item())
        return terms

    loop.optimise(detector, losses, 60, 0.05, tmp_path / "stage.pt")
    assert totals[-1] < 0.6 * totals[0]


def test_train_makes_a_model_that_runs(demo_bag, records, tmp_path):
    flags = (
        "--steps=3",
        "--symptom-steps=3",
        "--weighting-steps=2",
        "--bins=7",
        "--smoothing=0.02",
        "--simulated-frames=0",
        "--context=town=dri*",
        "--patch-dimensions=256",
    )
    done = hyperdum("train", demo_bag, "--out", tmp_path / "model", *flags)
    assert done.returncode == 0, done.stderr
    pipeline = Pipeline(Settings(model=str(tmp_path / "model")))
    assert pipeline.model.card.about["data"] == [
        {"drive": "drive", "context": "town", "trained_on": 27, "calibrated_on": 3}
    ]
    assert {health.context for health in pipeline.process(frames_of(records)[0]).sensors.values()} == {"town"}
    layers = pipeline.model.scorer.layers
    assert (layers.densities.histograms.shape, layers.smoothings.tolist()) == ((4, 7), [0.02, 0.02])
    assert load_file(tmp_path / "model/weights.safetensors")["lidar_gate.gains"].any()
    assert not list((tmp_path / "model").glob("checkpoints*"))


def test_a_bag_with_no_labels_is_named(records, tmp_path):
    done = hyperdum("train", write_records(tmp_path / "bag", records), "--out", tmp_path / "model")
    assert done.returncode == 1
    assert "needs one Detection3DArray topic" in done.stderr.splitlines()[-1]


def test_labels_of_no_known_class_are_refused_by_name(demo_bag, tmp_path):
    with open_bag(demo_bag) as bag:
        records = list(bag.messages(bag.types))
    for result in (
        r for topic, message, _ in records if topic == "/labels" for d in message.detections for r in d.results
    ):
        result.hypothesis.class_id = "vehicle.car"
    with pytest.raises(InputError, match=r"known class: vehicle\.car \(\d+\)\. Use car, truck"):
        list(bag_examples(write_records(tmp_path / "bag", records), Layout(), "base_link"))


def test_export_remakes_the_shipped_graphs_from_the_weights(pipeline, records, tmp_path):
    bare = shutil.copytree(pipeline.model.folder, tmp_path / "bare", ignore=shutil.ignore_patterns("*.onnx"))
    done = hyperdum("export", bare, "--out", bare)
    assert done.returncode == 0, done.stderr
    frame = frames_of(records)[0]
    assert_same_boxes(
        Pipeline(Settings(model=str(bare))).process(frame).detections, pipeline.process(frame).detections, 1e-3, 1e-3
    )
