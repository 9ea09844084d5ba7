import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

triton = pytest.importorskip("triton")
from triton.backends.compiler import GPUTarget

from hyperdum_ros.hdc import kernel
from hyperdum_ros.hdc.gate import Gate
from hyperdum_ros.hdc.spec import KNOTS, GateSpec

COMPUTE_CAPABILITIES = {"Orin": 87, "Ada": 89, "Hopper": 90, "Thor": 110, "Blackwell": 120}
WARP_SIZE = 32
POINTER_TYPES = {torch.float16: "*fp16", torch.float32: "*fp32", torch.int32: "*i32"}
KERNELS = ("pool", "project", "weigh", "scale")
MAP_SIZES = {"lidar_gate": (128, 128), "radar_gate": (128, 128), "camera_gate": (12, 48), "paper": (64, 512)}
CONTEXTS = 5


def test_the_kernel_equals_the_gate_in_the_interpreter():
    """Triton chooses the interpreter at import, so this needs a process of its own."""
    command = [sys.executable, "-m", "pytest", "-q", Path(__file__).parents[1] / "gpu" / "test_kernel.py"]
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-4000:]
    assert "skipped" not in done.stdout


class Compiler:
    """Stands in for a kernel. A launch compiles it for its arguments, and appends the result to `binaries`."""

    def __init__(self, function, gpu, binaries):
        self.function = function
        self.target = GPUTarget("cuda", COMPUTE_CAPABILITIES[gpu], WARP_SIZE)
        self.binaries = binaries

    def __getitem__(self, grid):
        return self.compile

    def compile(self, *arguments, **options):
        signature = {}
        constants = {}
        for name, value in zip(self.function.arg_names, arguments, strict=True):
            if torch.is_tensor(value):
                signature[name] = POINTER_TYPES[value.dtype]
            else:
                signature[name] = "constexpr"
                constants[name] = value
        source = triton.compiler.ASTSource(self.function, signature, constants)
        self.binaries.append(triton.compile(source, target=self.target, options=options).asm["cubin"])


@pytest.mark.parametrize(
    ("gpu", "gate_name"),
    [
        *((gpu, "lidar_gate") for gpu in COMPUTE_CAPABILITIES),
        ("Hopper", "camera_gate"),
        ("Orin", "radar_gate"),
        ("Hopper", "paper"),
    ],
)
def test_the_kernel_compiles(gpu, gate_name, model, monkeypatch):
    if gpu == "Thor" and triton.__version__.startswith("3.6."):
        pytest.skip("the assembler that Triton 3.6 brings does not know Thor")
    monkeypatch.setattr(kernel, "_can_overlap", lambda _: COMPUTE_CAPABILITIES[gpu] >= 90)
    binaries = []
    for name in KERNELS:
        monkeypatch.setattr(kernel, name, Compiler(getattr(kernel, name), gpu, binaries))

    specs = {step.name: step.gate for step in model.card.gates} | {"paper": GateSpec(channels=256)}
    spec = specs[gate_name]
    features = torch.zeros(1, spec.channels, *MAP_SIZES[gate_name]).half()
    table = torch.zeros(spec.channels, KNOTS, CONTEXTS)
    prototypes = torch.zeros(spec.patch_count, CONTEXTS, spec.patch_dimensions)
    levels = torch.zeros(3, 2)
    fault_features = None if gate_name == "paper" else torch.zeros(2, spec.channels, *spec.patches).half()
    limits = None if gate_name == "paper" else torch.ones(2)
    kernel.fused_gate(Gate(spec), features, table, prototypes, levels, fault_features, limits)

    assert len(binaries) == len(KERNELS)
    assert all(binary.startswith(b"\x7fELF") for binary in binaries)
