"""One frame through the shipped model."""

import numpy as np
import pytest
from support import CAMERA, LIDAR, frames_of, read_records

from hyperdum_ros.data.simulation import simulate
from hyperdum_ros.errors import EngineError
from hyperdum_ros.frame import Result, SensorHealth
from hyperdum_ros.pipeline import Pipeline
from hyperdum_ros.settings import Settings
from hyperdum_ros.tasks.detection.boxes import containing_box


@pytest.fixture(scope="module")
def frame(demo_bag):
    return frames_of(read_records(demo_bag, seconds=0.45))[0]


@pytest.fixture(scope="module")
def shared_pipeline(model):
    return Pipeline(Settings(engine="onnxruntime"), model)


@pytest.fixture
def pipeline(shared_pipeline):
    shared_pipeline.restart()
    return shared_pipeline


@pytest.fixture(scope="module")
def detections(shared_pipeline, frame):
    shared_pipeline.restart()
    return shared_pipeline.process(frame).detections


def test_it_finds_the_simulated_cars_in_plain_sight(pipeline):
    frame, labels = next(simulate(0, 1))
    found = np.array([box.center for box in pipeline.process(frame).detections if box.scores["car"] > 0.4])
    box_of_point = containing_box(frame.points, labels.boxes, 0.1)
    points_in_box = np.bincount(box_of_point[box_of_point >= 0], minlength=len(labels.names))
    cars = labels.boxes[(np.array(labels.names) == "car") & (points_in_box > 100)]
    assert len(cars) >= 3
    assert all(np.linalg.norm(found - car[:3], axis=1).min() < 0.6 for car in cars)


def test_detections_are_ordered_by_their_total_score(detections):
    totals = [sum(box.scores.values()) for box in detections]
    assert totals == sorted(totals, reverse=True)


def test_total_scores_lie_between_the_minimum_and_one(detections):
    totals = [sum(box.scores.values()) for box in detections]
    assert 0.05 <= min(totals) < max(totals) <= 1


def test_each_detection_scores_every_class(detections):
    for box in detections:
        assert set(box.scores) == {"car", "truck", "pedestrian", "cyclist", "unknown"}


def test_each_detections_scores_are_ordered(detections):
    for box in detections:
        assert list(box.scores.values()) == sorted(box.scores.values(), reverse=True)


def test_each_detection_has_the_uncertainty_of_the_sensors_that_see_it(detections):
    camera_x_m = 1.5
    tan_half_view = 0.8
    for box in detections:
        x, y, _ = box.center
        is_in_view = abs(y) < tan_half_view * (x - camera_x_m)
        assert set(box.uncertainty) == ({LIDAR, CAMERA} if is_in_view else {LIDAR})


@pytest.mark.parametrize("topic", [LIDAR, CAMERA])
def test_a_missing_sensor_is_reported(pipeline, frame, topic):
    result = pipeline.process(frame.without([topic]))
    assert result.sensors[topic] == SensorHealth(uncertainty=1.0, weight=0.0, state="missing")


@pytest.mark.parametrize("topic", [LIDAR, CAMERA])
def test_detection_goes_on_without_one_sensor(pipeline, frame, topic):
    assert pipeline.process(frame.without([topic])).detections is not None


def test_with_no_sensor_the_road_is_not_called_clear(pipeline, frame):
    assert pipeline.process(frame.without([LIDAR, CAMERA])).detections is None


def test_a_non_finite_output_is_an_error_and_not_a_clear_road(pipeline, frame):
    outputs = pipeline.engine.run(pipeline.task.inputs(frame))
    outputs["head"][0, 0, 5, 5] = np.nan
    with pytest.raises(EngineError, match="not finite"):
        pipeline.task.decode(frame, outputs, Result(frame.stamp_ns, frame.frame_id, detections=None, sensors={}))


class TestClassLayers:
    @pytest.fixture(scope="class", params=["softmax", "temperature", "ml", "map"])
    @staticmethod
    def layer(request):
        return request.param

    @pytest.fixture(scope="class")
    @staticmethod
    def found(model, frame, layer):
        return Pipeline(Settings(class_layer=layer), model).process(frame).detections

    def test_each_names_the_best_detection_a_vehicle(self, found):
        name, _ = found[0].best
        assert name in ("car", "truck")

    def test_only_ml_and_map_score_unknown(self, found, layer):
        assert any(box.scores["unknown"] > 0 for box in found) == (layer in ("ml", "map"))


def test_the_second_thread_changes_no_result(model, frame):
    covered = frame.having({LIDAR: np.float32(frame.origin(LIDAR) + 0.003 * frame.points)})
    results = {}
    for threads in (1, 2):
        pipeline = Pipeline(Settings(engine="onnxruntime", threads=threads), model)
        results[threads] = [pipeline.process(one) for one in (frame, covered)]

    for alone, beside in zip(results[1], results[2], strict=True):
        assert np.array_equal(alone.scene.grid.cells, beside.scene.grid.cells)
        assert np.array_equal(alone.scene.obstacle_points, beside.scene.obstacle_points)
        assert len(alone.tracks) == len(beside.tracks)
    clear, blind = results[2]
    assert clear.scene.visibility_m.any()
    assert blind.sensors[LIDAR].fault == "blocked"
    assert not blind.scene.visibility_m.any()
    assert not blind.scene.obstacles
