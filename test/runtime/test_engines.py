from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support import CAMERA, LIDAR, assert_same_boxes, frames_of, with_radar

from hyperdum_ros.errors import EngineError
from hyperdum_ros.pipeline import Pipeline
from hyperdum_ros.runtime import device_engine, engines, tensorrt_build
from hyperdum_ros.runtime.engine import on_host, run_steps
from hyperdum_ros.runtime.engines import check_agreement
from hyperdum_ros.runtime.onnx_engine import OnnxGraph, open_session
from hyperdum_ros.sensors.probe import probe_frame
from hyperdum_ros.settings import Settings


class TestPyTorchEngine:
    @pytest.fixture(scope="class")
    @staticmethod
    def torch_pipeline():
        return Pipeline(Settings(engine="torch"))

    def test_it_gives_onnx_runtimes_boxes_as_a_camera_comes_and_goes(self, torch_pipeline, pipeline, records):
        first, second, *_ = frames_of(records)
        no_camera = replace(second, images={CAMERA: None})
        for frame in (first, second, no_camera, first):
            assert_same_boxes(torch_pipeline.process(frame).detections, pipeline.process(frame).detections)

    def test_after_the_warm_up_a_drive_needs_no_new_plan(self, torch_pipeline, records, monkeypatch):
        torch_pipeline.warm_up({"lidar": 1, "camera": 1})
        monkeypatch.setattr(device_engine, "Plan", lambda *_: pytest.fail("a plan was made for a live frame"))
        first, *_ = frames_of(records)
        dense = first.having({LIDAR: np.resize(first.scans[LIDAR], (300_000, 3))})
        for frame in (first.without([CAMERA]), first, dense):
            assert torch_pipeline.process(frame).detections is not None

    def test_it_agrees_with_onnx_runtime_on_two_radars(self, torch_pipeline, pipeline):
        inputs = pipeline.task.inputs(probe_frame(cameras=1, radars=2))
        check_agreement(torch_pipeline.engine, pipeline.engine, inputs)

    def test_it_agrees_with_onnx_runtime_when_the_lidar_drops_out(self, torch_pipeline, pipeline, records):
        frame = frames_of(records)[0]
        pipeline.process(frame)
        inputs = pipeline.task.inputs(replace(frame, scans={LIDAR: None}))
        check_agreement(torch_pipeline.engine, pipeline.engine, inputs)


def test_an_engine_that_disagrees_is_refused(pipeline, records):
    def run_wrongly(inputs):
        return {name: 1.1 * array for name, array in pipeline.engine.run(inputs).items()}

    inputs = pipeline.task.inputs(frames_of(records)[0])
    with pytest.raises(EngineError, match="differs from ONNX Runtime's"):
        check_agreement(SimpleNamespace(run=run_wrongly), pipeline.engine, inputs)


def test_a_named_engine_never_falls_back(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(EngineError, match="The engine tensorrt"):
        Pipeline(Settings(engine="tensorrt"))


def test_auto_warns_if_it_falls_back_to_the_cpu_beside_a_gpu(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr(engines, "GPU_DEVICE_FILES", [Path(__file__)])  # any file that exists
    pipeline = Pipeline()
    assert pipeline.engine.name == "onnxruntime"
    assert "although there is a GPU" in pipeline.warning


def input_shapes_by_step(pipeline, frame):
    """Return the shapes of the inputs that each step gets on this frame."""
    shapes = {}

    def recording(name, runner):
        def run(*inputs):
            shapes[name] = [array.shape for array in inputs]
            return runner(*inputs)

        return run

    runners = {name: recording(name, runner) for name, runner in pipeline.engine.runners.items()}
    run_steps(pipeline.model.card, runners, on_host(pipeline.task.inputs(frame)))
    return shapes


def gate_graph_shapes(model, step, step_shapes):
    """Return the input shapes of a gate's graph, which takes its features as bands, and its profile too."""
    (maps, channels, height, width), *fault_feature_shapes = step_shapes
    rows, _ = step.gate.tiles
    table_shapes = [array.shape for array in model.gate_inputs(step)]
    return [(maps, channels, rows, height // rows, width), *table_shapes, *fault_feature_shapes]


def test_tensorrt_builds_every_shipped_graph(pipeline, records):
    trt = pytest.importorskip("tensorrt_rtx")
    frame = frames_of(with_radar(records, "/radar"))[0]
    shapes_by_step = input_shapes_by_step(pipeline, frame)
    for step in pipeline.model.card.steps:
        shapes = shapes_by_step[step.name]
        if step.gate:
            shapes = gate_graph_shapes(pipeline.model, step, shapes)
        graph = tensorrt_build.specialise(pipeline.model.graph(step), shapes, half=not step.gate)
        assert len(tensorrt_build.build_engine(trt, graph)) > 10_000


def fp16_runner(graph, shapes):
    """Return a runner of the graph as TensorRT would get it, but in ONNX Runtime, with float32 at both ends."""
    run_graph = OnnxGraph(open_session(tensorrt_build.specialise(graph, shapes, half=True), threads=2))

    def run(*inputs):
        converted = [array.astype(np.float16) if array.dtype == np.float32 else array for array in inputs]
        return [output.astype(np.float32) for output in run_graph(*converted)]

    return run


def test_the_fp16_graphs_give_the_same_boxes(pipeline, records):
    frame = frames_of(with_radar(records, "/radar"))[0]
    shapes_by_step = input_shapes_by_step(pipeline, frame)
    in_fp16 = Pipeline(model=pipeline.model)
    for step in pipeline.model.card.steps:
        if not step.gate:
            in_fp16.engine.runners[step.name] = fp16_runner(pipeline.model.graph(step), shapes_by_step[step.name])
    assert_same_boxes(in_fp16.process(frame).detections, pipeline.process(frame).detections)
