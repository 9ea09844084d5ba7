"""The GPU engines against ONNX Runtime, and their benchmarks. These need no pydantic, rosbags, ROS or data."""

from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
import yaml

torch = pytest.importorskip("torch")
from hyperdum_ros.errors import EngineError
from hyperdum_ros.frame import Finding
from hyperdum_ros.hdc.spec import WEIGHT, GateSpec
from hyperdum_ros.health.weight_limits import WeightLimits
from hyperdum_ros.pipeline import Pipeline
from hyperdum_ros.research.bench import on_gpu
from hyperdum_ros.research.bench.timing import HEADER
from hyperdum_ros.runtime import device_engine, tensorrt_engine
from hyperdum_ros.runtime.card import CARD, FORMAT, Card, Step
from hyperdum_ros.runtime.engines import check_agreement
from hyperdum_ros.runtime.model import read_model, shared_folder
from hyperdum_ros.runtime.onnx_engine import OnnxEngine
from hyperdum_ros.runtime.plans import BufferSpec, DeviceOutput, Plan
from hyperdum_ros.sensors.probe import probe_frame
from hyperdum_ros.settings import Settings
from hyperdum_ros.tasks.detection import on_device
from hyperdum_ros.tasks.detection.config import DetectorConfig
from hyperdum_ros.tasks.detection.layout import HEAT, Layout
from hyperdum_ros.tasks.detection.peaks import MAX_CELLS, MIN_HEAT_LOGIT, candidate_cells, find_objects
from hyperdum_ros.tasks.detection.widths import Widths

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
BENCHMARK_ROUNDS = 5
KNOCKED = Finding("misaligned", "It was knocked.", uncertainty=1.0)
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def from_yaml(dataclass, values):
    return dataclass(**{key: tuple(value) if isinstance(value, list) else value for key, value in values.items()})


@pytest.fixture(scope="module")
def model():
    """The shipped model. Its card is not validated, since that needs pydantic."""
    folder = shared_folder() / "models" / "default"
    content = yaml.safe_load((folder / CARD).read_text())
    steps = []
    for step in content["steps"]:
        gate = from_yaml(GateSpec, step["gate"]) if step["gate"] else None
        steps.append(from_yaml(Step, step | {"gate": gate}))
    config = DetectorConfig(
        layout=from_yaml(Layout, content["layout"]),
        widths=from_yaml(Widths, content["widths"]),
        class_layer=content["class_layer"],
    )
    card = Card(
        hyperdum_format=FORMAT,
        steps=tuple(steps),
        outputs=tuple(content["outputs"]),
        prototypes=content["prototypes"],
        config=config,
    )
    return read_model(folder, card)


@pytest.fixture(scope="module")
def pipeline(model):
    """A pipeline on the engine `torch`, which uses the GPU if there is one."""
    return Pipeline(Settings(engine="torch"), model)


def test_the_benchmarks_eager_baseline_agrees_with_onnx_runtime(model):
    pipeline = Pipeline(Settings(engine="onnxruntime"), model)
    eager_engine = on_gpu.EagerEngine(model, torch.device("cpu"))
    check_agreement(eager_engine, pipeline.engine, pipeline.task.inputs(probe_frame(cameras=2)))


@pytest.mark.parametrize(
    ("engine", "hide_triton"),
    [
        pytest.param("torch", False, id="torch"),
        pytest.param("tensorrt", False, id="tensorrt", marks=needs_gpu),
        pytest.param("tensorrt", True, id="tensorrt without triton", marks=needs_gpu),
    ],
)
def test_an_engine_agrees_with_onnx_runtime_as_frames_change(model, engine, hide_triton, monkeypatch):
    if engine == "tensorrt" and not find_spec("tensorrt"):
        pytest.skip("there is no TensorRT")
    if hide_triton:
        monkeypatch.setattr(tensorrt_engine, "find_spec", lambda _: None)
    pipeline = Pipeline(Settings(engine=engine), model)
    reference = OnnxEngine(model)

    first = probe_frame(cameras=2, radars=1)
    no_radar = probe_frame(cameras=2, points=25_000)
    dead_camera = replace(first, images=first.images | {"/camera_0": None})
    dead_lidar = replace(first, scans={"/lidar_0": None})
    larger_rig = probe_frame(cameras=2, points=200_000, size=(1280, 720), lidars=2)
    for frame in (first, no_radar, dead_camera, dead_lidar, larger_rig, first):
        check_agreement(pipeline.engine, reference, pipeline.task.inputs(frame))


def test_limited_weights_agree_with_onnx_runtime(model, pipeline):
    frame = probe_frame(cameras=2, lidars=2)
    findings = dict.fromkeys(["/camera_1", "/lidar_0"], KNOCKED)
    inputs = pipeline.task.inputs(frame) | WeightLimits(model).inputs(pipeline.task.gate_slots(frame), findings)
    check_agreement(pipeline.engine, OnnxEngine(model), inputs)
    limit = inputs["camera_gate.limits"][1]
    assert pipeline.engine.run(inputs)["camera_reading"][1, WEIGHT] <= limit + 1e-6 < 1


class TestCandidatesOnTheDevice:
    SHAPE = (1, 18, 128, 96)

    @pytest.fixture(scope="class")
    @classmethod
    def reduce(cls):
        """A function that reduces a head's map in one plan, which on a GPU is one CUDA graph for every map."""

        def work(uploaded):
            return {"head": DeviceOutput(*on_device.candidate_cells(*uploaded))}

        plan = Plan([BufferSpec(cls.SHAPE, np.dtype(np.float32))], work, DEVICE)
        stream = torch.cuda.Stream() if DEVICE.type == "cuda" else None

        def run(head):
            with torch.cuda.stream(stream):
                return plan.run([head])["head"]

        return run

    def random_head(self, candidate_count):
        """Return a map with so many candidates. Many have the same heat, and the other cells are at the threshold."""
        rng = np.random.default_rng(candidate_count)
        head = rng.normal(size=self.SHAPE).astype(np.float32)
        heat = head[0, HEAT].reshape(-1)
        heat[:] = MIN_HEAT_LOGIT
        heat[rng.permutation(len(heat))[:candidate_count]] = rng.integers(-2, 3, candidate_count)
        return head

    @pytest.mark.parametrize("count", [0, 1, 200, MAX_CELLS + 500, 128 * 96])
    def test_they_alone_come_back_and_give_the_hosts_objects(self, reduce, count):
        head = self.random_head(count)
        (candidates,) = reduce(head)
        assert len(candidates) == count
        np.testing.assert_array_equal(find_objects(candidates, Layout()), find_objects(head[0], Layout()))

    @pytest.mark.parametrize("channel", [HEAT, 5])
    def test_a_nan_is_refused_even_in_a_cell_that_a_crowd_pushes_out(self, reduce, channel):
        head = self.random_head(MAX_CELLS + 500)
        head[0, HEAT, -1, -1] = MIN_HEAT_LOGIT + 0.1
        head[0, channel, -1, -1] = np.nan
        with pytest.raises(EngineError, match="not finite"):
            find_objects(reduce(head)[0], Layout())

    def test_the_engine_returns_them_in_place_of_the_map(self, pipeline):
        inputs = pipeline.task.inputs(probe_frame(cameras=1))
        expected = candidate_cells(pipeline.engine.run(inputs)["head"][0])
        (found,) = pipeline.engine.run_reduced(inputs, pipeline.task.reductions())["head"]
        # A GPU sums the raster in any order, so a cell at the threshold may come or go.
        _, in_found, in_expected = np.intersect1d(
            found[:, -2:] @ [1000, 1], expected[:, -2:] @ [1000, 1], return_indices=True
        )
        assert len(in_found) > 0.9 * max(len(found), len(expected))
        np.testing.assert_allclose(found[in_found], expected[in_expected], atol=0.1)


def test_the_plans_for_a_probe_serve_any_image_and_scan_of_its_rig(pipeline, monkeypatch):
    """This leaves out `warm_up` and `process`, whose Numba kernels are slow to compile on a new machine."""
    pipeline._plan_for_larger_scans(probe_frame(cameras=2))
    monkeypatch.setattr(device_engine, "Plan", lambda *_: pytest.fail("a plan was made for a live frame"))
    first = probe_frame(cameras=2, points=60_000, size=(800, 450))
    larger = probe_frame(cameras=2, points=270_000, size=(1242, 375))
    for frame in (first.without(["/camera_1"]), first, larger, first.without(["/lidar_0"])):
        assert "head" in pipeline._run_network(pipeline._inputs(pipeline.task, frame, {"/camera_0": KNOCKED}))


@needs_gpu
class TestCudaGraphs:
    @pytest.fixture
    def inputs(self, pipeline):
        """The inputs of two whole frames, and of one whose lidar has faded and which lacks a camera."""
        frames = [probe_frame(cameras=6, points=90_000, radars=1, seed=seed) for seed in range(2)]
        faded = frames[0].having({"/lidar_0": frames[0].points[:5000], "/camera_3": None})
        return [pipeline.task.inputs(frame) for frame in (*frames, faded)]

    def test_no_stream_runs_ahead_of_another(self, pipeline, inputs):
        pipeline.engine.run(inputs[0])  # captures the graph
        first_outputs = [pipeline.engine.run(frame_inputs) for frame_inputs in inputs]
        for _ in range(30):
            for frame_inputs, expected in zip(inputs, first_outputs, strict=True):
                for name, found in pipeline.engine.run(frame_inputs).items():
                    np.testing.assert_allclose(found, expected[name], atol=0.1 if name == "head" else 0.01)


@needs_gpu
@pytest.mark.parametrize("part", ["kernel", "frames"])
def test_benchmarks_run(model, part, request):
    """It prints the timings, and sets no limit on them."""
    if request.config.getoption("capture") != "no":
        pytest.skip("the benchmarks take minutes to compile, and run only with -s, which shows their timings")
    if part == "kernel":
        rows = list(on_gpu.kernel_rows(BENCHMARK_ROUNDS))
    else:
        rows = list(on_gpu.frame_rows(model, BENCHMARK_ROUNDS))
    print(f"\n{torch.cuda.get_device_name()}, PyTorch {torch.__version__}", HEADER, *rows, sep="\n")
    assert rows
    assert all(row.ours.median_ms > 0 for row in rows)
