"""Tune an exported detector's weighting on unlabelled bags.

The model's outputs on nominal frames are the targets for the same frames with simulated faults. Only the gates' gains
learn, so the network itself stays as its makers trained it.
"""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from hyperdum_ros.data.corruptions import FAULTS_BY_SENSOR, training_fault
from hyperdum_ros.data.drives import find_drives
from hyperdum_ros.errors import InputError
from hyperdum_ros.frame import Finding
from hyperdum_ros.hdc.gate import Gate
from hyperdum_ros.hdc.spec import WEIGHT, limit_factors, mean_weight_at
from hyperdum_ros.health.checks import SensorChecks
from hyperdum_ros.learning.porting.distillation import TUNABLE_HEADS, distillation_loss
from hyperdum_ros.learning.porting.gates import BundledGate
from hyperdum_ros.learning.porting.port import TOLERANCE
from hyperdum_ros.learning.porting.samples import Sample, spaced_samples
from hyperdum_ros.learning.porting.torch_graph import TorchGraph
from hyperdum_ros.replay.workers import progress
from hyperdum_ros.runtime.card import CARD, SIGNATURE
from hyperdum_ros.runtime.difference import relative_difference
from hyperdum_ros.runtime.engine import Runner, run_steps
from hyperdum_ros.runtime.model import STORED, WEIGHTS, Model, read_arrays, write_arrays
from hyperdum_ros.runtime.onnx_engine import OnnxEngine
from hyperdum_ros.runtime.torch_engine import load_modules
from hyperdum_ros.sensors.rig_file import read_rig_file
from hyperdum_ros.settings import Settings
from hyperdum_ros.staging import check_replaceable, staged
from hyperdum_ros.tasks.external.detection import ExternalDetectorConfig
from hyperdum_ros.tasks.registry import load_model, open_model

MAX_FRAMES = 48  # which stay in memory with their targets
MIN_FRAMES = 8
HELD_OUT_SHARE = 0.25  # the last of the frames
FAULTS_PER_HELD_OUT_FRAME = 2
NOMINAL_SHARE = 0.2  # of the steps, which keep the weights of nominal sensors near 1
LEARNING_RATE = 0.03
MIN_GAIN = 0.01  # the share by which the held-out loss must fall for the tuning to be kept


class Example(NamedTuple):
    sample: Sample
    target: dict[str, NDArray]  # the outputs by role on the nominal frame


def tune(bags: Sequence[Path], out: Path, settings: Settings, steps: int) -> dict[str, Any]:
    """Write `settings.model` to `out` with tuned gates, and return the record that its card gets under `tuned`.

    The gains stay as they were unless the new ones do better on held-out frames.
    """
    model = open_model(settings.model)
    config = _tunable_config(model)
    check_replaceable(out, STORED, CARD, SIGNATURE)
    torch.set_num_threads(settings.cpu_threads)
    drives = find_drives(bags)
    samples = list(spaced_samples(drives, config, settings, MAX_FRAMES))
    if len(samples) < MIN_FRAMES:
        raise InputError(f"The bags give {len(samples)} usable frames, and tuning needs {MIN_FRAMES}.")

    network = TunedNetwork(model, settings)
    network.check_against_onnx(samples[0])
    examples = [Example(sample, network.target(sample)) for sample in progress(samples, "targets", len(samples))]
    training_count = len(examples) - round(HELD_OUT_SHARE * len(examples))
    rng = np.random.default_rng(0)
    nominal = examples[training_count:]
    faulty = [_with_fault(example, rng) for example in nominal * FAULTS_PER_HELD_OUT_FRAME]

    loss_before = network.mean_loss(faulty)
    _train(network, examples[:training_count], steps, rng)
    loss_after = network.mean_loss(faulty)
    nominal_loss = network.mean_loss(nominal)
    # The loss on nominal frames starts at 0, so all of it is a cost of the tuning.
    gain = (loss_before - loss_after - nominal_loss) / max(loss_before, 1e-9)
    record = {
        "recordings": [drive.name for drive in drives],
        "steps": steps,
        "faulty_loss_before": loss_before,
        "faulty_loss_after": loss_after,
        "nominal_loss": nominal_loss,
        "kept": gain >= MIN_GAIN,
    }
    _write(model, network, record, out)
    return record


def _tunable_config(model: Model) -> ExternalDetectorConfig:
    config = model.card.config
    if not isinstance(config, ExternalDetectorConfig):
        raise InputError(
            "Give the --model that `hyperdum export` made of your detector. A model of ours is tuned in its training."
        )
    if config.ported.head not in TUNABLE_HEADS or config.tensorrt_plugins:
        raise InputError(
            f"Tuning needs a graph of standard operators with the head {' or '.join(TUNABLE_HEADS)}. "
            "Export the network without its decoding, or train its gates in PyTorch."
        )
    return config


class TunedNetwork:
    """A model whose gates, and whatever follows them, run in PyTorch."""

    def __init__(self, model: Model, settings: Settings) -> None:
        self._card = model.card
        self._task = model.card.config.start(model, settings)
        self._new_checks = partial(SensorChecks, read_rig_file(settings.rig), model.lidar_references)
        self._engine = OnnxEngine(model, settings.cpu_threads)
        self._device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        modules = load_modules(model).to(self._device)
        self.gates = {name: gate for name, gate in modules.items() if isinstance(gate, Gate)}
        self.gains = [gate.gains.requires_grad_() for gate in self.gates.values()]
        self.feature_shapes: dict[str, torch.Size] = {}  # by gate, once it has run
        self._tables = {step.name: list(map(self._tensor, model.gate_inputs(step))) for step in model.card.gates}
        self._graph_runners: dict[str, Runner] = {}
        for step in model.card.steps:
            if not step.gate:
                on_torch = TorchGraph(model.graph(step), self._device)
                self._graph_runners[step.name] = partial(self._run_graph, self._engine.runners[step.name], on_torch)

    def target(self, sample: Sample) -> dict[str, NDArray]:
        """Return the outputs by role of the model as it was before the tuning, given no finding of a fault."""
        return self._task.outputs_by_role(self._engine.run(sample.inputs(self._task)))

    def loss(self, example: Example) -> Tensor:
        frame, findings = self._new_checks().screen(example.sample.frame)
        outputs = self.outputs(example.sample._replace(frame=frame), findings)
        target = {role: self._tensor(array) for role, array in example.target.items()}
        return distillation_loss(outputs, target, self._task.description)

    @torch.no_grad()
    def mean_loss(self, examples: Sequence[Example]) -> float:
        return float(np.mean([self.loss(example).item() for example in progress(examples, "check", len(examples))]))

    def check_against_onnx(self, sample: Sample) -> None:
        """Refuse a graph that PyTorch does not run as ONNX Runtime does."""
        expected = self.target(sample)
        try:
            # A GPU would otherwise round the convolutions' factors to 10 bits.
            with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                outputs = self.outputs(sample, findings={})
        except (RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"The weighting cannot be tuned, as PyTorch cannot run the graph: {error}") from error
        for role, found in outputs.items():
            if not relative_difference(found.numpy(force=True), expected[role]) <= TOLERANCE:
                raise InputError(f"The weighting cannot be tuned, as PyTorch gives another {role} than ONNX Runtime.")

    def outputs(self, sample: Sample, findings: Mapping[str, Finding]) -> dict[str, Tensor]:
        """Return the outputs by role, as the pipeline would compute them with those findings."""
        runners = dict(self._graph_runners)
        slots = [slot for slot in self._task.gate_slots(sample.frame) if slot.topic in findings]
        for name in self.gates:
            uncertainties = {slot.row: findings[slot.topic].uncertainty for slot in slots if slot.gate == name}
            runners[name] = partial(self._run_gate, name, uncertainties)
        inputs = {name: self._tensor(array) for name, array in sample.inputs(self._task).items()}
        return self._task.outputs_by_role(run_steps(self._card, runners, inputs))

    def _run_gate(
        self, name: str, uncertainties: Mapping[int, float], features: Tensor, fault_features: Tensor
    ) -> Sequence[Tensor]:
        """Run a gate, and limit the weight of each row that has a finding's uncertainty, as `WeightLimits` does."""
        self.feature_shapes[name] = features.shape
        gate = self.gates[name]
        weighted, reading = gate(features, *self._tables[name], fault_features.detach())
        if not uncertainties:
            return weighted, reading
        factors = torch.ones_like(reading[:, WEIGHT])
        for row, uncertainty in uncertainties.items():
            factors[row] = limit_factors(reading[row, WEIGHT], mean_weight_at(gate.gains, uncertainty))
        return weighted * factors[:, None, None, None], reading

    def _run_graph(self, on_onnx: Runner, on_torch: Runner, *inputs: Tensor) -> Sequence[Tensor]:
        if any(tensor.requires_grad for tensor in inputs):
            return on_torch(*inputs)
        return [self._tensor(array) for array in on_onnx(*(tensor.numpy(force=True) for tensor in inputs))]

    def _tensor(self, array: NDArray) -> Tensor:
        return torch.from_numpy(np.require(array, requirements="W")).to(self._device)


def _with_fault(example: Example, rng: Generator) -> Example:
    """Return the example with one simulated fault in one kind of sensor, which its earlier frames have too."""
    context, frame, earlier = example.sample
    kinds = [kind for kind, sensors in frame.kinds.items() if any(data is not None for data in sensors.values())]
    fault = training_fault(FAULTS_BY_SENSOR[kinds[rng.integers(len(kinds))]], rng)
    return example._replace(sample=Sample(context, fault.of_all(frame), [fault.of_all(past) for past in earlier]))


def _training_examples(examples: Sequence[Example], steps: int, rng: Generator) -> Iterator[Example]:
    for _ in range(steps):
        example = examples[int(rng.integers(len(examples)))]
        yield example if rng.random() < NOMINAL_SHARE else _with_fault(example, rng)


def _train(network: TunedNetwork, examples: Sequence[Example], steps: int, rng: Generator) -> None:
    optimiser = torch.optim.Adam(network.gains, LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for example in progress(_training_examples(examples, steps, rng), "tuning", steps):
        optimiser.zero_grad()
        network.loss(example).backward()
        optimiser.step()
        schedule.step()
        with torch.no_grad():
            for gains in network.gains:
                gains.clamp_(min=0)  # a gate takes a gain's absolute value, so one that fell below 0 would rise again


def _write(model: Model, network: TunedNetwork, record: dict[str, Any], out: Path) -> None:
    """Write the model's folder again, with the new gains if they are kept."""
    with staged(out) as folder:
        for step in model.card.steps:
            (folder / f"{step.name}.onnx").write_bytes(model.graph(step))
        shutil.copyfile(model.folder / WEIGHTS, folder / WEIGHTS)
        if record["kept"]:
            weights = read_arrays(model.folder / WEIGHTS)
            for name, gate in network.gates.items():
                bundled = BundledGate(gate, model.profiles[name], model.grams[name])
                graph, gate_weights = bundled.export(network.feature_shapes[name])
                (folder / f"{name}.onnx").write_bytes(graph)
                weights[f"{name}.gains"] = gate_weights["gains"]
            write_arrays(folder / WEIGHTS, weights)
        replace(model, folder=folder, card=replace(model.card, about=model.card.about | {"tuned": record})).write()
        load_model(folder)
