from types import SimpleNamespace

import numpy as np
import pytest

from hyperdum_ros.class_names import OTHER, are_road_users, class_of
from hyperdum_ros.frame import NO_POINTS
from hyperdum_ros.learning.training.examples import simulated_examples
from hyperdum_ros.learning.training.sphere_models import RADIUS
from hyperdum_ros.learning.training.synthetic_objects import SyntheticObjects
from hyperdum_ros.learning.training.targets import (
    CAMERA_CLASS,
    CAMERA_TARGETS,
    FACES_AWAY,
    FOOT_BIN,
    RANGE_BIN,
    camera_targets,
)
from hyperdum_ros.tasks.detection.boxes import gaps_m
from hyperdum_ros.tasks.detection.layout import DEPTH_BINS, Layout
from hyperdum_ros.tasks.detection.lift import feature_index, plan_lift

LAYOUT = Layout()
CAR = LAYOUT.classes.index("car")
PEDESTRIAN = LAYOUT.classes.index("pedestrian")


@pytest.fixture(scope="module")
def example():
    return next(simulated_examples(1, LAYOUT))


class TestSyntheticObjects:
    @pytest.fixture(scope="class")
    @staticmethod
    def additions(example):
        """What is added to the example, and how many of its own points remain, for each of twelve seeds."""
        library = SyntheticObjects(LAYOUT)
        real_points = {point.tobytes() for point in example.points}
        additions = []
        for seed in range(12):
            changed, placed = library.add_to(example, np.array([12.0, 0]), 10, np.random.default_rng(seed))
            is_real = np.array([point.tobytes() in real_points for point in changed.points])
            addition = SimpleNamespace(
                placed=placed,
                points=changed.points[~is_real],
                boxes=changed.boxes[len(example.boxes) :],
                classes=changed.classes[len(example.boxes) :],
                real_point_count=is_real.sum(),
            )
            additions.append(addition)
        return additions

    def test_their_returns_lie_on_their_surfaces(self, additions):
        for added in additions:
            spheres = np.concatenate([np.zeros((0, 5)), *(one.spheres for one in added.placed)])
            to_surface_m = np.linalg.norm(added.points[:, None] - spheres[:, :3], axis=2) - spheres[:, RADIUS]
            assert (np.abs(to_surface_m.min(1, initial=np.inf)) < 0.15).all()

    def test_they_occlude_real_points(self, additions, example):
        for added in additions:
            if added.placed:
                assert added.real_point_count < len(example.points)

    def test_they_stand_on_the_ground(self, additions):
        for added in additions:
            bottoms_m = added.boxes[:, 2] - added.boxes[:, 5] / 2
            assert (np.abs(bottoms_m) < 0.3).all()

    def test_they_stand_outside_the_real_boxes(self, additions, example):
        for added in additions:
            assert (gaps_m(added.boxes[:, None, :2], example.boxes) > 0).all()

    def test_they_include_pedestrians(self, additions):
        pedestrians = sum(np.sum(added.classes == PEDESTRIAN) for added in additions)
        assert pedestrians > len(additions) / 2


class TestCameraTargets:
    @pytest.fixture(scope="class")
    @staticmethod
    def view(example):
        return example.cameras[0].view

    @pytest.fixture(scope="class")
    @staticmethod
    def cars(view):
        """Cars ahead that face away, each with what its cell reads by the lift table, and that feature's targets."""
        cars = []
        for x, y in np.random.default_rng(0).uniform([8, -3], [45, 3], (30, 2)):
            boxes = np.array([[x, y, 0.9, 4, 2, 1.8, 0]])
            targets = camera_targets(NO_POINTS, boxes, np.array([CAR]), view, LAYOUT).reshape(CAMERA_TARGETS, -1)
            feature, range_index, foot_index = plan_lift(boxes[None, :, :2], [view], LAYOUT).table().ravel() - 1
            car = SimpleNamespace(
                centre=boxes[:, :3],
                feature=feature,
                range_bin=range_index % DEPTH_BINS,
                foot_bin=foot_index % DEPTH_BINS,
                targets=targets[:, feature],
            )
            cars.append(car)
        return cars

    def test_an_objects_cell_reads_the_feature_at_its_centre(self, cars, view):
        for car in cars:
            across, down, _ = view.locate(car.centre)
            assert car.feature == feature_index(across, down, LAYOUT)

    def test_that_feature_is_taught_the_depth_bins_that_the_cell_reads(self, cars):
        for car in cars:
            assert car.targets[RANGE_BIN] == car.range_bin
            assert car.targets[FOOT_BIN] == car.foot_bin

    def test_that_feature_is_taught_the_objects_class_and_direction(self, cars):
        for car in cars:
            assert car.targets[CAMERA_CLASS] == CAR + 1
            assert car.targets[FACES_AWAY] == 1


def test_labels_map_to_a_users_own_classes():
    classes = ("car", "van", "person", "cone")
    names = ("Van", "car", "pedestrian", "person_sitting", "CONE", "bus")
    assert [class_of(name, classes) for name in names] == [1, 0, 2, 2, 3, OTHER]


def test_classes_are_road_users_unless_one_is_of_a_new_kind():
    assert are_road_users(("car", "van", "person"))
    assert not are_road_users(("car", "van", "person", "cone"))
