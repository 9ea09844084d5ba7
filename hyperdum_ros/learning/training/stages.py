"""The four stages that make the network: detector, fault features, prototypes and weighting. Calibration follows."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from hyperdum_ros.hdc.gate import Gate
from hyperdum_ros.hdc.prototypes import Profile
from hyperdum_ros.learning.own_network import DetectorModel
from hyperdum_ros.learning.training import workers
from hyperdum_ros.learning.training.crops import Crops
from hyperdum_ros.learning.training.detector_stage import load_imagenet, train_detector
from hyperdum_ros.learning.training.examples import Example
from hyperdum_ros.learning.training.fault_feature_stage import train_fault_features
from hyperdum_ros.learning.training.inheritance import inherit
from hyperdum_ros.learning.training.loop import Stage
from hyperdum_ros.learning.training.losses import DetectionLosses, detection_losses
from hyperdum_ros.learning.training.masked_images import MaskedImage
from hyperdum_ros.learning.training.prototype_stage import fit_gate
from hyperdum_ros.learning.training.random_start import standardise_random_layers
from hyperdum_ros.learning.training.recipe import Recipe
from hyperdum_ros.learning.training.retention import Distillation
from hyperdum_ros.learning.training.sensor_branches import sensor_branches
from hyperdum_ros.learning.training.sphere_models import SphereModel
from hyperdum_ros.learning.training.weighting_stage import GatedDetector, train_weighting
from hyperdum_ros.runtime.model import UNTUNED
from hyperdum_ros.sensors.kinds import RADAR, SENSOR_KINDS
from hyperdum_ros.tasks.detection.networks.detector import Detector

LEARNING_RATE = 4e-3
FINE_TUNING_RATE = 1e-3
RADAR_STEP_SHARE = 0.25  # of the steps for fault features, since a radar's range image has little in it


@dataclass(frozen=True)
class TrainingRun:
    """What the stages work from."""

    recipe: Recipe
    training: Sequence[Example]
    held_out: Sequence[Example]
    unlabelled: Sequence[Example]
    objects: Sequence[SphereModel]  # to paste
    held_out_objects: Sequence[SphereModel]
    masked_images: Sequence[MaskedImage]
    contexts: Mapping[str, str]  # by source
    checkpoints: Mapping[str, Path]  # by stage
    parent: DetectorModel | None
    kept_classes: Mapping[int, int]  # as `retention.kept_classes` returns them


@dataclass(frozen=True)
class TrainedNetwork:
    network: GatedDetector
    untuned_head: dict[str, Tensor]  # the head's weights from before the weighting stage
    profiles: dict[str, Profile]  # by gate
    grams: dict[str, NDArray]  # by gate, the Gram matrix that tabulates its profile

    def weights(self) -> dict[str, NDArray]:
        """Return the arrays of the model's weights file."""
        tensors = self.network.detector.state_dict() | self.network.gates.state_dict() | self.untuned_head
        return {name: tensor.cpu().numpy() for name, tensor in tensors.items()}


def train_network(run: TrainingRun, device: torch.device) -> TrainedNetwork:
    """Run the stages in order. Each resumes from its checkpoint, if it has one."""
    recipe = run.recipe
    mixed_precision = _uses_mixed_precision(recipe, device)
    rate = FINE_TUNING_RATE if run.parent else LEARNING_RATE
    crops = Crops(run.training, recipe.layout, recipe.crops, recipe.crop_cells, run.objects, run.masked_images)
    worker_count = workers.default_count(device) if recipe.workers is None else recipe.workers
    detector, gates = _initial_modules(run, device)
    losses = _detection_losses(run, device)

    has_real_images = any(example.cameras for example in run.training if not example.is_simulated)
    stage = Stage(recipe.steps, rate, run.checkpoints["detector"], mixed_precision, worker_count)
    train_detector(detector, crops, stage, losses, train_camera=has_real_images or not run.parent)
    untuned_head = {UNTUNED + name: tensor.clone() for name, tensor in detector.head.state_dict().items()}

    profiles = {}
    grams = {}
    nominal = [*run.training, *run.unlabelled]
    # Fault features need no labels, so they may learn from the held-out frames too.
    for branch in sensor_branches(detector, [*run.training, *run.held_out, *run.unlabelled], recipe.layout):
        name = branch.kind.gate
        steps = math.ceil(recipe.symptom_steps * RADAR_STEP_SHARE) if branch.kind is RADAR else recipe.symptom_steps
        stage = Stage(steps, LEARNING_RATE, run.checkpoints[name], mixed_precision, worker_count)
        fault_directions = train_fault_features(branch, gates[name].spec, stage, recipe.crops)
        detector.eval()
        profiles[name], grams[name] = fit_gate(gates[name], branch, fault_directions, nominal, run.contexts)

    gate_inputs = {name: _gate_inputs(profiles[name], grams[name], device) for name in gates}
    network = GatedDetector(detector, gates, gate_inputs)
    stage = Stage(recipe.weighting_steps, rate / 2, run.checkpoints["weighting"], mixed_precision, worker_count)
    train_weighting(network, crops, stage, losses)
    return TrainedNetwork(network=network, untuned_head=untuned_head, profiles=profiles, grams=grams)


def checkpoint_paths(
    recipe: Recipe, training: Sequence[Example], root: Path, parent: DetectorModel | None = None
) -> dict[str, Path]:
    """Return each stage's checkpoint file.

    Its folder is named by a hash of all that this stage and the earlier ones depend on, so a changed recipe resumes
    only the stages that the change leaves alone.
    """
    digest = hashlib.sha256()
    for example in training:
        digest.update(_label_bytes(example))

    def folder_after(settings: object) -> Path:
        digest.update(repr(settings).encode())
        return root / digest.hexdigest()[:8]

    extra_data = [path.name for path in (*recipe.objects, *recipe.masks)], recipe.mask_classes
    parent_digest = parent.digest() if parent else None
    detector_folder = folder_after(
        (recipe.layout, recipe.widths, recipe.steps, recipe.total_crops, recipe.imagenet, parent_digest, extra_data)
    )
    gate_folder = folder_after((recipe.symptom_steps, [path.name for path in recipe.unlabelled]))
    weighting_folder = folder_after((recipe.weighting_steps, recipe.contexts, recipe.patch_dimensions))
    return {
        "detector": detector_folder / "detector.pt",
        **{kind.gate: gate_folder / f"{kind.gate}.pt" for kind in SENSOR_KINDS.values()},
        "weighting": weighting_folder / "weighting.pt",
    }


def _label_bytes(example: Example) -> bytes:
    """Return what tells a labelled frame from another, and is the same on every machine."""
    return repr((example.stamp_ns, example.classes.tolist(), example.boxes[:, 3:6].round(2).tolist())).encode()


def _uses_mixed_precision(recipe: Recipe, device: torch.device) -> bool:
    if recipe.mixed_precision is not None:
        return recipe.mixed_precision
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def _initial_modules(run: TrainingRun, device: torch.device) -> tuple[Detector, dict[str, Gate]]:
    """Return the detector and its gates, with the parent's weights or else with first layers for the camera."""
    recipe = run.recipe
    torch.manual_seed(0)
    detector = Detector(recipe.layout, recipe.widths)
    gates = {step.name: Gate(step.gate).to(device) for step in recipe.graph_steps() if step.gate}
    if run.parent:
        modules = nn.ModuleDict({**dict(detector.named_children()), **gates})
        inherit(modules, run.parent, recipe.layout.classes)
    elif recipe.imagenet:
        load_imagenet(detector)
    else:
        standardise_random_layers(detector.camera_encoder, run.training)
    detector.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return detector, gates


def _detection_losses(run: TrainingRun, device: torch.device) -> DetectionLosses:
    if run.parent and run.kept_classes:
        return Distillation(run.parent, run.recipe.layout, run.recipe.widths, list(run.kept_classes), device)
    return detection_losses


def _gate_inputs(profile: Profile, gram: NDArray, device: torch.device) -> list[Tensor]:
    return [torch.tensor(array, device=device) for array in profile.gate_inputs(gram)]
