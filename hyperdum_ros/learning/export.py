"""A model's PyTorch modules to the ONNX graphs of its folder."""

import io
import shutil
import warnings
from collections.abc import Sequence
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

from hyperdum_ros.detection.probe import probe_frame
from hyperdum_ros.detection.task import DetectionTask
from hyperdum_ros.hdc.gate import Gate
from hyperdum_ros.runtime.card import CARD, SIGNATURE
from hyperdum_ros.runtime.engine import on_host
from hyperdum_ros.runtime.engines import check_agreement
from hyperdum_ros.runtime.model import CALIBRATION, PROFILES, WEIGHTS, Model, load_model
from hyperdum_ros.runtime.onnx_engine import OnnxEngine
from hyperdum_ros.runtime.torch_engine import load_modules, open_torch
from hyperdum_ros.staging import check_replaceable, staged

OPSET = 17  # ONNX Runtime 1.13 and TensorRT 8.5 already read it
STORED = (CARD, WEIGHTS, PROFILES, CALIBRATION)


class _OnBands(nn.Module):
    def __init__(self, gate: Gate) -> None:
        super().__init__()
        self.gate = gate

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        return self.gate.on_bands(*inputs)


def to_onnx(module: nn.Module, inputs: dict[str, Tensor], outputs: Sequence[str], free: dict[str, dict[int, str]]) -> bytes:
    """`free` names the axes whose size the graph does not fix."""
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tracing exporter is deprecated, but the new one starts at opset 18
        torch.onnx.export(
            module.eval(), tuple(inputs.values()), file, input_names=list(inputs), output_names=list(outputs),  # type: ignore[arg-type]
            dynamic_axes=free, opset_version=OPSET, dynamo=False,
        )  # fmt: skip
    onnx.checker.check_model(file.getvalue())
    return file.getvalue()


def gate_graph(gate: Gate, features: Tensor, profile: Sequence[Tensor], *support: Tensor) -> bytes:
    """The profile is an input with any number of contexts, so changing it changes no graph."""
    names = ("bands", "table", "prototypes", "levels", "support")
    inputs = dict(zip(names, (gate.bands(features), *profile, *support), strict=False))
    free = {name: {0: "samples"} for name in ("bands", "weighted", "reading", *names[4 : 4 + len(support)])}
    return to_onnx(_OnBands(gate), inputs, ("weighted", "reading"), free | {"table": {2: "contexts"}, "prototypes": {1: "contexts"}})


@torch.no_grad()
def write_graphs(model: Model) -> None:
    """Into the model's own folder, from its weights. They are checked against PyTorch on another number of cameras."""
    modules, task = load_modules(model), DetectionTask(model.card.layout, model.scorer, 0)
    tensors = {name: torch.tensor(array) for name, array in on_host(task.inputs(probe_frame(cameras=2))).items()}
    for step in model.card.steps:
        module, (first, *rest) = modules[step.name], (tensors[name] for name in step.inputs)
        if isinstance(module, Gate):
            profile = [torch.tensor(array) for array in model.gate_inputs(step)]
            graph, outputs = gate_graph(module, first, profile, *rest), module(first, *profile, *rest)
        else:
            outputs = module(first, *rest)
        tensors.update(zip(step.outputs, outputs if isinstance(outputs, tuple) else [outputs], strict=True))
        if not step.gate:
            free = {name: {0: "cameras"} for name in (*step.inputs, *step.outputs) if len(tensors[name]) > 1}
            graph = to_onnx(module, {name: tensors[name] for name in step.inputs}, step.outputs, free)
        (model.folder / f"{step.name}.onnx").write_bytes(graph)
    check_agreement(open_torch(model, torch.device("cpu")), OnnxEngine(model), task.inputs(probe_frame(cameras=3)))


def export(source: Path, out: Path) -> Model:
    """A whole model folder, with graphs made anew from the weights in `source`. The two may be one folder."""
    load_model(source)
    check_replaceable(out, STORED, CARD, SIGNATURE)
    with staged(out) as folder:
        for name in STORED:
            shutil.copyfile(source / name, folder / name)
        write_graphs(load_model(folder))
    return load_model(out)
