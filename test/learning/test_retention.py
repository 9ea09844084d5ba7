"""Fine-tuning on bags that label no people keeps the parent's people."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import MS, hyperdum, write_records

from hyperdum_ros.data.drives import open_bag
from hyperdum_ros.data.simulation import simulate
from hyperdum_ros.learning.training.calibration_stage import NO_MATCH, MatchedBoxes, whole_batch
from hyperdum_ros.learning.training.examples import SIMULATED, make_example
from hyperdum_ros.learning.training.inheritance import inherit
from hyperdum_ros.learning.training.losses import detection_losses
from hyperdum_ros.learning.training.retention import MIN_LABELS, Distillation, kept_classes
from hyperdum_ros.learning.training.targets import box_targets
from hyperdum_ros.pipeline import Pipeline
from hyperdum_ros.probability.layers import LogitDensities
from hyperdum_ros.settings import Settings
from hyperdum_ros.tasks.detection.layout import CLASSES, HEAT
from hyperdum_ros.tasks.detection.networks.detector import Detector
from hyperdum_ros.tasks.detection.raster import cell_centres
from hyperdum_ros.tasks.registry import open_model

CAR, TRUCK, PEDESTRIAN, CYCLIST = range(4)


@pytest.fixture(scope="module")
def street():
    """A simulated frame and its labels."""
    return next(simulate(seed=0, frames=1))


def pedestrian_centres(pipeline, frame):
    detections = pipeline.process(frame).detections
    return np.array([box.center for box in detections if box.scores["pedestrian"] > 0.3]).reshape(-1, 3)


class TestFineTuningOnCarsAlone:
    @pytest.fixture(scope="class")
    @staticmethod
    def tuned(demo_bag, once):
        def fine_tune(folder):
            with open_bag(demo_bag) as bag:
                messages = bag.messages(bag.types)
                records = [(topic, message, at) for topic, message, at in messages if at < bag.start_ns + 850 * MS]
            for topic, message, _ in records:
                if topic == "/labels":
                    boxes = message.detections
                    message.detections = [box for box in boxes if box.results[0].hypothesis.class_id == "car"]
            drive = write_records(folder / "drive", records)
            flags = "--from=default", "--steps=2", "--symptom-steps=2", "--weighting-steps=2", "--batch=2"
            done = hyperdum("train", drive, "--out", folder / "model", "--simulated-frames=0", *flags)
            assert done.returncode == 0, done.stderr

        return open_model(str(once("tuned on cars", fine_tune) / "model"))

    def test_the_card_names_the_kept_classes(self, tuned):
        assert tuned.card.about["classes_kept_from_parent"] == ["truck", "pedestrian", "cyclist"]

    def test_the_model_still_finds_the_parents_pedestrians(self, tuned, street, pipeline):
        frame, _ = street
        before = pedestrian_centres(pipeline, frame)
        after = pedestrian_centres(Pipeline(Settings(), tuned), frame)
        assert len(before) > 0
        to_nearest_m = np.linalg.norm(before[:, None] - after, axis=2).min(1, initial=np.inf)
        assert to_nearest_m.max() < 0.5


class TestDistillationOfPedestrians:
    @pytest.fixture(scope="class")
    @staticmethod
    def distillation(model):
        config = model.card.config
        return Distillation(model, config.layout, config.widths, [PEDESTRIAN], torch.device("cpu"))

    @pytest.fixture(scope="class")
    @staticmethod
    def heat_penalty(model, street):
        """Gives the largest gradient against the heat at the centres of a class's objects, when none has a label."""
        layout = model.card.config.layout
        example = make_example("street", *street, layout)
        centres = cell_centres((-layout.range_m, -layout.range_m), layout.coarse.cells, layout.head_cell_m)
        no_labels = box_targets(centres, np.zeros((0, 7)), np.zeros(0, int), layout.head_cell_m)
        batch, _ = whole_batch(example, None, layout)
        batch |= {name: torch.tensor(target[None]) for name, target in no_labels.items()}
        detector = Detector(layout, model.card.config.widths).eval()
        inherit(detector, model, layout.classes)
        output = detector.fuse(detector.encode(batch), batch).detach().requires_grad_()

        def penalty(losses, class_index):
            (gradient,) = torch.autograd.grad(sum(losses(output, batch).values()), output)
            cells = (example.boxes[example.classes == class_index, :2] + layout.range_m) // layout.head_cell_m
            is_on_map = ((cells >= 0) & (cells < len(centres))).all(1)
            rows, columns = cells[is_on_map].astype(int).T
            return gradient[0, HEAT, rows, columns].max().item()

        return penalty

    def test_an_unlabelled_pedestrian_is_not_taught_as_background(self, distillation, heat_penalty):
        assert heat_penalty(distillation, PEDESTRIAN) < 0.02 * heat_penalty(detection_losses, PEDESTRIAN)

    def test_an_unlabelled_car_is_still_taught_as_background(self, distillation, heat_penalty):
        assert heat_penalty(distillation, CAR) == pytest.approx(heat_penalty(detection_losses, CAR))


def test_a_class_is_kept_until_it_has_enough_real_labels(model, street):
    layout = replace(model.card.config.layout, classes=("cone", "person", "car", "bus"))
    _, person, car, bus = range(4)
    example = make_example("street", *street, layout)
    real = replace(example, classes=np.repeat([car, bus], [MIN_LABELS, MIN_LABELS - 1]))
    simulated = replace(example, source=SIMULATED, classes=np.full(100, person))
    assert kept_classes([real, simulated], layout, model) == {person: PEDESTRIAN, bus: TRUCK}


@pytest.mark.parametrize("bins", [5, 25, 50])
class TestAParentsHistogram:
    """The parent has seen only its class 1, which becomes class 0 of a child that has seen nothing."""

    LOGITS = np.random.default_rng(0).normal(4, 1, (20_000, 2))
    LABELS = np.ones(len(LOGITS), int)

    @pytest.fixture
    def child(self, bins):
        parent = LogitDensities.fit(self.LOGITS, self.LABELS, 25)
        empty = LogitDensities.fit(self.LOGITS[:0], self.LABELS[:0], bins)
        return empty.with_classes_of(parent, {0: 1})

    def test_it_keeps_its_shape_at_any_number_of_bins(self, child, bins):
        expected = LogitDensities.fit(self.LOGITS, self.LABELS, bins)
        np.testing.assert_allclose(child.histograms[0], expected.histograms[1], atol=0.01)
        np.testing.assert_array_equal(child.ranges[0], expected.ranges[1])

    def test_it_fills_no_other_class(self, child):
        assert not child.histograms[1].any()


def test_a_kept_class_leaves_calibration_with_both_its_true_and_its_false_positives():
    rows = np.zeros((4, CLASSES + 4))
    rows[np.arange(4), CLASSES + np.array([CAR, CAR, PEDESTRIAN, PEDESTRIAN])] = 5
    true_class = np.array([CAR, NO_MATCH, PEDESTRIAN, NO_MATCH])
    boxes = MatchedBoxes(rows=rows, evidence=np.zeros((4, 1)), true_class=true_class, squared_error=np.zeros(4))
    assert boxes.without_classes([PEDESTRIAN]).true_class.tolist() == [CAR, NO_MATCH]
