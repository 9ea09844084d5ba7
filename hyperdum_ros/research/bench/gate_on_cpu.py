"""Time the gate alone on the CPU."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from hyperdum_ros.hdc.spec import GateSpec
from hyperdum_ros.hdc.tap import Tap
from hyperdum_ros.research.bench.paper_gate import PAPER_CHANNELS, Case, PlainGate, TorchHdGate
from hyperdum_ros.research.bench.timing import Contender, Row, speedup_row, time_interleaved
from hyperdum_ros.runtime.onnx_engine import OnnxGate, open_session
from hyperdum_ros.runtime.onnx_export import gate_graph

CALLS_PER_ROUND = 10
BASELINE_DIMENSIONS = 1000
LARGE_DIMENSIONS = {"channel": 100_000, "patch": 10_000}  # by branch


def gate_rows(threads: int, rounds: int) -> Iterator[Row]:
    """Time the gate at the paper's shapes, beside two direct implementations and the least work that any must do."""
    cases = [Case.random(GateSpec(channels)) for channels in PAPER_CHANNELS]

    def read_and_scale() -> object:
        return [(case.features.sum(), case.features.mul_(1.0000001)) for case in cases]

    peers = {"plain PyTorch": _peer_gates(PlainGate, cases), "torch-hd": _peer_gates(TorchHdGate, cases)}
    ours = {"ours": _our_gates(cases, threads), "attached": _attached_gates(cases)}
    times = time_interleaved({**ours, "floor": read_and_scale, **peers}, rounds)
    what = "The gate at the paper's shapes"
    for peer in peers:
        yield speedup_row(what, times["ours"], peer, times[peer])
    floor = f"one read and one in-place scale: {times['floor']}"
    for name, title in (("ours", what), ("attached", "The same through `attach`, which scales a copy")):
        ratio = times[name].median_ms / times["floor"].median_ms
        yield Row(title, times[name], floor, f"{ratio:.2f}x its time")


def dimension_rows(threads: int, rounds: int) -> Iterator[Row]:
    """Time each branch with longer hypervectors. The features are small, so that those are most of the work."""
    small = GateSpec(32, (4, 4), channel_dimensions=BASELINE_DIMENSIONS, patch_dimensions=BASELINE_DIMENSIONS)
    specs = {
        "baseline": small,
        "channel": replace(small, channel_dimensions=LARGE_DIMENSIONS["channel"]),
        "patch": replace(small, patch_dimensions=LARGE_DIMENSIONS["patch"]),
    }
    contenders = {name: _our_gates([Case.random(spec, size=(16, 16))], threads) for name, spec in specs.items()}
    times = time_interleaved(contenders, rounds, dict.fromkeys(contenders, CALLS_PER_ROUND))
    beside = f"d = {BASELINE_DIMENSIONS:,}: {times['baseline']}"
    for branch, dimensions in LARGE_DIMENSIONS.items():
        ratio = times[branch].median_ms / times["baseline"].median_ms
        yield Row(f"A gate's {branch} branch at d = {dimensions:,}", times[branch], beside, f"{ratio:.2f}x its time")


def _our_gates(cases: Sequence[Case], threads: int) -> Contender:
    """Return a call that runs our exported gate once for each case."""
    gates = []
    for case in cases:
        graph = gate_graph(case.gate, case.features, [torch.from_numpy(array) for array in case.profile])
        gates.append(OnnxGate(open_session(graph, threads), case.profile))
    return lambda: [gate(case.features.numpy()) for gate, case in zip(gates, cases, strict=True)]


def _attached_gates(cases: Sequence[Case]) -> Contender:
    """Return a call that runs our gate once for each case, as `attach` does in a PyTorch model."""
    taps = []
    for case in cases:
        tap = Tap(case.gate.spec.patches, case.gate.spec.patch_dimensions, "channels_first")
        tap.gate = case.gate
        tap.table, tap.prototypes, tap.levels = map(torch.from_numpy, case.profile)
        taps.append(tap)
    return torch.no_grad()(lambda: [tap(case.features) for tap, case in zip(taps, cases, strict=True)])


def _peer_gates(gate_type: type[PlainGate], cases: Sequence[Case]) -> Contender:
    """Return a call that runs another implementation once for each case."""
    gates = [gate_type(case.gate.spec) for case in cases]
    return lambda: [gate(case.features) for gate, case in zip(gates, cases, strict=True)]
