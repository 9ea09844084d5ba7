import os
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from support import (
    LIDAR,
    MS,
    assert_same_boxes,
    frames_of,
    hyperdum,
    read_records,
    scorer_of,
    with_radar,
    write_records,
)

from hyperdum_ros.data.drives import open_bag
from hyperdum_ros.errors import InputError
from hyperdum_ros.learning.training import loop
from hyperdum_ros.learning.training.crops import Crops
from hyperdum_ros.learning.training.examples import bag_examples, simulated_examples, split
from hyperdum_ros.learning.training.losses import detection_losses
from hyperdum_ros.learning.training.recipe import mask_classes, starting_point
from hyperdum_ros.learning.training.workers import on_device
from hyperdum_ros.pipeline import Pipeline
from hyperdum_ros.settings import Settings
from hyperdum_ros.tasks.detection.layout import CLASSES, Layout
from hyperdum_ros.tasks.detection.networks.detector import Detector
from hyperdum_ros.tasks.detection.widths import Widths
from hyperdum_ros.tasks.registry import open_model

FEW_STEPS = "--steps=2", "--symptom-steps=2", "--weighting-steps=2", "--batch=2"
RADAR = "/radar"

# Each of two processes runs this. It then repeats the training alone, outside the process group.
DATA_PARALLEL_SCRIPT = """
import itertools
import sys
from pathlib import Path

import numpy as np
import torch

from hyperdum_ros.learning.training import loop, process_group


def trained_weights(loss, name):
    torch.manual_seed(0)
    model = torch.nn.Conv2d(2, 2, 3)
    stage = loop.Stage(steps=6, rate=0.5, checkpoint=Path(sys.argv[1], name, "stage.pt"))
    stage.run(model, lambda rng: {"loss": loss(model, rng)})
    return model.weight


def one_batch(model, rng):
    inputs = rng.normal(size=(1, 2, 5, 5)).astype(np.float32)
    return model(torch.from_numpy(inputs)).square().mean()


def both_batches(model, _):
    rngs = [np.random.default_rng([next(batch_numbers), *b"stage"]) for _ in range(2)]
    return sum(one_batch(model, rng) for rng in rngs) / 2


batch_numbers = itertools.count()
with process_group.joined():
    rank = process_group.rank()
    together = trained_weights(one_batch, "together")
torch.testing.assert_close(together, trained_weights(both_batches, f"both {rank}"))
assert not torch.allclose(together, trained_weights(one_batch, f"alone {rank}"), atol=1e-3)
"""


def nine_labelled_frames(demo_bag):
    """Return the records of the fewest frames that can be trained on."""
    with open_bag(demo_bag) as bag:
        return [(topic, message, at) for topic, message, at in bag.messages(bag.types) if at < bag.start_ns + 850 * MS]


def label_hypotheses(records):
    """Yield the part of every label that holds its class."""
    for topic, message, _ in records:
        if topic == "/labels":
            for detection in message.detections:
                yield from (result.hypothesis for result in detection.results)


def torchrun(*arguments):
    """Run two processes on the CPU."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, *launcher, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=280, env=environment, check=False)


def keep_output(done, folder):
    """Check that a command succeeded, and write what it printed into the folder."""
    assert done.returncode == 0, done.stderr
    (folder / "stdout").write_text(done.stdout)
    (folder / "stderr").write_text(done.stderr)


def weights_of(model):
    return load_file(model.folder / "weights.safetensors")


class TestResuming:
    STEPS = 8
    STEPS_BEFORE_INTERRUPT = 3

    def train(self, folder, interrupt_after=None):
        """Return a tiny model's weights, and the number of steps that this call took."""
        torch.manual_seed(0)
        model = torch.nn.Conv2d(2, 2, 3)
        steps_taken = 0

        def losses(rng):
            nonlocal steps_taken
            if steps_taken == interrupt_after:
                raise KeyboardInterrupt
            steps_taken += 1
            return {"loss": model(torch.from_numpy(rng.random((1, 2, 5, 5), np.float32))).square().mean()}

        folder.mkdir(exist_ok=True)
        loop.Stage(self.STEPS, 0.1, folder / "stage.pt").run(model, losses)
        return model.weight, steps_taken

    @pytest.fixture
    def interrupted(self, tmp_path, monkeypatch):
        """The folder of an interrupted run."""
        monkeypatch.setattr(loop, "CHECKPOINT_EVERY_S", 0)
        with pytest.raises(KeyboardInterrupt):
            self.train(tmp_path / "interrupted", interrupt_after=self.STEPS_BEFORE_INTERRUPT)
        return tmp_path / "interrupted"

    def test_a_resumed_run_takes_only_the_remaining_steps(self, interrupted):
        _, steps_taken = self.train(interrupted)
        assert steps_taken == self.STEPS - self.STEPS_BEFORE_INTERRUPT

    def test_a_resumed_run_ends_where_an_unbroken_one_does(self, interrupted, tmp_path):
        resumed, _ = self.train(interrupted)
        unbroken, _ = self.train(tmp_path / "unbroken")
        assert torch.equal(resumed, unbroken)


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")
def test_workers_draw_the_batches_that_one_process_would(tmp_path):
    def trained_weights(workers):
        torch.manual_seed(0)
        model = torch.nn.Conv2d(2, 2, 3)
        loop.Stage(7, 0.1, tmp_path / str(workers) / "stage.pt", workers=workers).run(
            model,
            lambda batch: {"loss": model(batch["inputs"]).square().mean()},
            draw=lambda rng: {"inputs": torch.from_numpy(rng.random((1, 2, 5, 5), np.float32))},
        )
        return model.weight

    assert torch.equal(trained_weights(2), trained_weights(0))


class TestNineSimulatedFrames:
    @pytest.fixture(scope="class")
    @staticmethod
    def examples():
        return list(simulated_examples(9, Layout()))

    def test_one_is_held_out(self, examples):
        training, held_out = split(examples)
        assert (len(training), len(held_out)) == (8, 1)

    def test_the_detector_learns_a_batch_of_them(self, examples, tmp_path):
        training, _ = split(examples)
        batch = on_device(Crops(training, Layout()).batch(np.random.default_rng(0)), torch.device("cpu"))
        detector = Detector(Layout(), Widths(lidar=8, camera=8, fusion=(8, 8, 8), radar=0))
        camera_features = detector.camera_encoder(batch["strips"])[0].detach()
        detector.camera_encoder.requires_grad_(False)
        detector.lidar_symptoms.requires_grad_(False)
        total_losses = []

        def losses(_):
            output = detector.head(detector.lidar_encoder(batch["raster"]), camera_features, batch["table"])
            terms = detection_losses(output, batch)
            total_losses.append(sum(terms.values()).item())
            return terms

        loop.Stage(60, 0.05, tmp_path / "stage.pt").run(detector, losses)
        assert total_losses[-1] < 0.6 * total_losses[0]


class TestTheLargePreset:
    @pytest.fixture(scope="class")
    @staticmethod
    def folder(demo_bag, once):
        def train(folder):
            bag = write_records(folder / "drive", nine_labelled_frames(demo_bag))
            flags = "--preset=large", "--bins=7", "--smoothing=0.02", "--simulated-frames=0", "--patch-dimensions=256"
            done = hyperdum("train", bag, "--out", folder / "model", *FEW_STEPS, *flags, "--context=town=dri*")
            keep_output(done, folder)

        return once("large preset", train)

    @pytest.fixture(scope="class")
    @staticmethod
    def trained(folder):
        return open_model(str(folder / "model"))

    @pytest.fixture(scope="class")
    @staticmethod
    def shared_pipeline(trained):
        return Pipeline(model=trained)

    @pytest.fixture
    def pipeline(self, shared_pipeline):
        shared_pipeline.restart()
        return shared_pipeline

    def test_training_leaks_no_resources(self, folder):
        assert "leaked" not in (folder / "stderr").read_text()

    def test_training_leaves_no_checkpoints(self, trained):
        assert not list(trained.folder.glob("checkpoints*"))

    def test_the_card_describes_the_data(self, trained):
        expected = {"drive": "drive", "context": "town", "trained_on": 8, "calibrated_on": 1}
        assert trained.card.about["data"] == [expected]

    def test_the_model_recognises_the_bags_context(self, pipeline, records):
        assert pipeline.process(frames_of(records)[0]).sensors[LIDAR].context == "town"

    def test_the_model_reaches_past_75_m(self, pipeline, records):
        frame = frames_of(records)[0]
        far_points = np.random.default_rng(0).normal([78, 0, 1], 0.5, (200, 3))
        with_far_points = frame.having({LIDAR: np.r_[frame.points, far_points].astype(np.float32)})
        before = pipeline.engine.run(pipeline.task.inputs(frame))["head"][0]
        after = pipeline.engine.run(pipeline.task.inputs(with_far_points))["head"][0]
        most_changed_row = np.abs(after - before).sum((0, 2)).argmax()
        layout = pipeline.model.card.config.layout
        assert most_changed_row * layout.head_cell_m - layout.range_m == pytest.approx(78, abs=3)

    def test_the_class_layers_have_the_given_bins_and_smoothing(self, trained):
        layers = scorer_of(trained).layers
        assert layers.densities.histograms.shape == (4, 7)
        assert layers.smoothings.tolist() == [0.02, 0.02]

    def test_a_model_that_saw_no_odometry_reads_no_earlier_scans(self, trained):
        assert trained.card.config.layout.history_s == 0

    def test_the_gates_gains_are_trained(self, trained):
        assert weights_of(trained)["lidar_gate.gains"].any()

    def test_a_model_that_saw_no_radar_looks_for_none(self, pipeline):
        assert pipeline.settings.radar_topics == ("none",)

    def test_a_model_that_saw_no_radar_refuses_one(self, trained):
        with pytest.raises(InputError, match="trained without radar"):
            Pipeline(Settings(radar_topics=(RADAR,)), trained)


class TestFineTuningToNewClassesInTwoProcesses:
    CLASS_NAMES = ("person", "tractor", "car")

    @pytest.fixture(scope="class")
    @staticmethod
    def folder(demo_bag, once):
        def fine_tune(folder):
            records = nine_labelled_frames(demo_bag)
            for hypothesis in label_hypotheses(records):
                hypothesis.class_id = hypothesis.class_id.replace("truck", "Tractor")
            bag = write_records(folder / "drive", with_radar(records, RADAR))
            flags = "--from=default", "--class=Person, tractor", "--class=car", "--mixed-precision"
            done = torchrun("-m", "hyperdum_ros", "train", bag, "--out", folder / "model", *FEW_STEPS, *flags)
            keep_output(done, folder)

        return once("new classes", fine_tune)

    @pytest.fixture(scope="class")
    @staticmethod
    def tuned(folder):
        return open_model(str(folder / "model"))

    @pytest.fixture(scope="class")
    @staticmethod
    def first_records(demo_bag):
        return read_records(demo_bag, seconds=0.45)

    @pytest.fixture(scope="class")
    @staticmethod
    def result(tuned, first_records):
        frame = frames_of(with_radar(first_records, RADAR))[0]
        return Pipeline(model=tuned).process(frame)

    def test_only_one_process_reports_the_model(self, folder):
        assert (folder / "stdout").read_text().count("Model:") == 1

    def test_the_card_names_the_parent_and_its_licence(self, tuned, model):
        assert tuned.card.about["parent_sha256"] == model.digest()
        assert tuned.card.about["parent_licence"] == model.card.about["licence"]

    def test_the_model_finds_a_nominal_radar_ok(self, result):
        assert result.sensors[RADAR].state == "ok"

    def test_boxes_are_scored_for_the_new_classes(self, result):
        assert result.detections[0].scores.keys() == {*self.CLASS_NAMES, "unknown"}

    def test_the_parents_best_boxes_are_still_found(self, result, model, first_records):
        parent_result = Pipeline(model=model).process(frames_of(first_records)[0])
        before = np.array([box.center for box in parent_result.detections[:5]])
        after = np.array([box.center for box in result.detections])
        to_nearest_m = np.linalg.norm(before[:, None] - after, axis=2).min(1)
        assert to_nearest_m.max() < 0.5

    @pytest.mark.parametrize(("name", "parent_name"), [("car", "car"), ("person", "pedestrian")])
    def test_a_class_starts_from_the_parents_class_that_includes_it(self, tuned, model, name, parent_name):
        row = CLASSES + self.CLASS_NAMES.index(name)
        parent_row = CLASSES + model.card.config.layout.classes.index(parent_name)
        weights = weights_of(tuned)["head.out.weight"][row]
        parent_weights = weights_of(model)["head.out.weight"][parent_row]
        np.testing.assert_allclose(weights, parent_weights, atol=1e-3)


def test_a_process_group_takes_the_step_that_one_process_would_on_all_its_batches(tmp_path):
    script = tmp_path / "data_parallel.py"
    script.write_text(DATA_PARALLEL_SCRIPT)
    done = torchrun(script, tmp_path)
    assert done.returncode == 0, done.stderr


def test_an_unknown_preset_is_refused_with_the_list_of_presets():
    with pytest.raises(InputError, match="no preset 'huge'; use one of small, large"):
        starting_point("huge", None)


def test_mask_classes_may_be_typed_with_spaces_commas_and_capitals():
    assert mask_classes(["8 = Car, 9=pedestrian", "010=cyclist"]) == ((8, "car"), (9, "pedestrian"), (10, "cyclist"))


@pytest.mark.parametrize("typed", ["car", "car=8", "256=car", "-1=car", "8=", "8=car,8=truck"])
def test_a_mask_class_that_means_nothing_or_two_things_is_refused(typed):
    with pytest.raises(InputError, match="mask"):
        mask_classes([typed])


def test_a_preset_is_refused_together_with_a_parent():
    with pytest.raises(InputError, match="parent's sizes"):
        starting_point("large", "default")


def test_a_bag_with_no_labels_is_refused(records, tmp_path):
    done = hyperdum("train", write_records(tmp_path / "bag", records), "--out", tmp_path / "model")
    assert done.returncode == 1
    assert "needs one Detection3DArray topic" in done.stderr.splitlines()[-1]


def test_labels_of_no_known_class_are_refused_by_name(demo_bag, tmp_path):
    with open_bag(demo_bag) as bag:
        records = list(bag.messages(bag.types))
    for hypothesis in label_hypotheses(records):
        hypothesis.class_id = "vehicle.car"
    with pytest.raises(InputError, match=r"known class: vehicle\.car \(\d+\)\. Use car, truck"):
        list(bag_examples(write_records(tmp_path / "bag", records), Layout(), Settings()))


def test_export_remakes_the_shipped_graphs_from_the_weights(pipeline, records, tmp_path):
    folder = shutil.copytree(pipeline.model.folder, tmp_path / "bare", ignore=shutil.ignore_patterns("*.onnx"))
    done = hyperdum("export", folder, "--out", folder)
    assert done.returncode == 0, done.stderr
    frame = frames_of(records)[0]
    exported = Pipeline(Settings(model=str(folder))).process(frame)
    shipped = pipeline.process(frame)
    assert_same_boxes(exported.detections, shipped.detections, 1e-3, 1e-3)
