"""Runs a model with PyTorch, on the CPU or on CUDA."""

from collections.abc import Sequence
from importlib.util import find_spec
from itertools import pairwise

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from hyperdum_ros.errors import EngineError
from hyperdum_ros.hdc.gate import Gate
from hyperdum_ros.runtime.card import Step
from hyperdum_ros.runtime.device_engine import DeviceEngine
from hyperdum_ros.runtime.engine import LimitingGate, Runner
from hyperdum_ros.runtime.model import UNTUNED, WEIGHTS, Model


def load_modules(model: Model) -> nn.ModuleDict:
    """Return a module for each gate, and for each other step that exists in PyTorch."""
    modules = nn.ModuleDict(model.card.config.torch_modules())
    modules.update({step.name: Gate(step.gate) for step in model.card.steps if step.gate})
    weights = load_file(model.folder / WEIGHTS)
    modules.load_state_dict({name: tensor for name, tensor in weights.items() if not name.startswith(UNTUNED)})
    return modules.eval().requires_grad_(False)


class FusedGate(LimitingGate):
    """Runs a gate as its Triton kernels."""

    def __init__(self, gate: Gate, tables: Sequence[Tensor]) -> None:
        self._gate = gate
        self._tables = tables

    def __call__(self, *inputs: Tensor, limits: Tensor | None = None) -> Sequence[Tensor]:
        from hyperdum_ros.hdc.kernel import fused_gate

        table, prototypes, levels = self._tables
        fault_features = inputs[1] if len(inputs) > 1 else None
        return fused_gate(self._gate, inputs[0], table, prototypes, levels, fault_features, limits)


def gate_runner(model: Model, step: Step, gate: nn.Module, device: torch.device, fused: bool) -> Runner:
    """Return a runner of one gate: its Triton kernel if `fused`, and else its PyTorch module."""
    tables = [torch.tensor(array, device=device) for array in model.gate_inputs(step)]
    gate.to(device)
    if fused:
        assert isinstance(gate, Gate)
        return FusedGate(gate, tables)

    def run(features: Tensor, *fault_features: Tensor) -> Sequence[Tensor]:
        return gate.forward(features, *tables, *fault_features)

    return run


def fold_batch_norms(module: nn.Module) -> None:
    """Fold each batch norm into the convolution before it, in place, as ONNX export does."""
    for parent in list(module.modules()):
        children = list(parent.named_children())
        for (layer_name, layer), (norm_name, norm) in pairwise(children):
            if isinstance(layer, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, layer_name, nn.utils.fuse_conv_bn_eval(layer, norm))
                setattr(parent, norm_name, nn.Identity())


def graph_runner(module: nn.Module, device: torch.device, dtype: torch.dtype) -> Runner:
    """Prepare a module for inference in that precision, in place, and return its runner."""
    fold_batch_norms(module)
    module.to(device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    run_module = tupled(module)

    def run(*inputs: Tensor) -> Sequence[Tensor]:
        converted = [tensor.to(dtype) if tensor.is_floating_point() else tensor for tensor in inputs]
        return run_module(*converted)

    return run


def tupled(module: nn.Module) -> Runner:
    """Return a runner that calls the module, and gives a tuple even if it has only one output."""

    def run(*inputs: Tensor) -> Sequence[Tensor]:
        outputs = module(*inputs)
        return outputs if isinstance(outputs, tuple) else (outputs,)

    return run


def open_torch(model: Model, device: torch.device | None = None) -> DeviceEngine:
    """Return an engine that runs the model with PyTorch, by default on CUDA if there is any."""
    device = device or torch.device("cuda" if torch.cuda.is_available() else "cpu")
    modules = load_modules(model)
    if any(step.name not in modules for step in model.card.steps):
        raise EngineError("an exported model has only ONNX graphs, for onnxruntime and tensorrt.")

    is_cuda = device.type == "cuda"
    fused = is_cuda and find_spec("triton") is not None
    dtype = torch.float16 if is_cuda else torch.float32
    runners: dict[str, Runner] = {}
    for step in model.card.steps:
        if step.gate:
            runners[step.name] = gate_runner(model, step, modules[step.name], device, fused)
        else:
            runners[step.name] = graph_runner(modules[step.name], device, dtype)
    return DeviceEngine(f"torch ({device.type})", model.card, runners, device)
