"""Labelled bags to a model folder, in the paper's order."""

import hashlib
import shutil
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from hyperdum_ros.errors import InputError
from hyperdum_ros.hdc.gate import Gate
from hyperdum_ros.learning.calibration_stage import calibrate
from hyperdum_ros.learning.crops import Crops
from hyperdum_ros.learning.detector_stage import IMAGENET_MODEL, load_imagenet, train_detector
from hyperdum_ros.learning.examples import SIMULATED, Example, bag_examples, by_source, simulated_examples, split
from hyperdum_ros.learning.export import write_graphs
from hyperdum_ros.learning.prototype_stage import fit_gate
from hyperdum_ros.learning.recipe import OUTPUTS, Recipe
from hyperdum_ros.learning.symptom_stage import senses, train_symptoms
from hyperdum_ros.learning.weighting_stage import GatedDetector, train_weighting
from hyperdum_ros.networks.detector import Detector
from hyperdum_ros.runtime.card import CARD, FORMAT, SIGNATURE, Card
from hyperdum_ros.runtime.model import STORED, WEIGHTS, Model, load_model, write_arrays
from hyperdum_ros.staging import check_replaceable, staged


def train(recipe: Recipe, out: Path, about: dict[str, Any]) -> Model:
    """Run again with the same recipe, it resumes. `about` goes into the card."""
    check_replaceable(out, STORED, CARD, SIGNATURE)
    layout, steps, (trained, held_out) = recipe.layout, recipe.graph_steps(), _read(recipe)
    checkpoint, crops = checkpoints(recipe, trained, out / "checkpoints"), Crops(trained, layout)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")

    torch.manual_seed(0)
    detector = Detector(layout, recipe.widths)
    load_imagenet(detector)
    detector.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    train_detector(detector, crops, recipe.steps, checkpoint["detector"])

    by_bag = {
        source: SIMULATED if source == SIMULATED else recipe.context_of(Path(source)) for source in by_source(trained)
    }
    gates = {step.name: Gate(step.gate).to(device) for step in steps if step.gate}
    profiles, grams = {}, {}
    for name, sense in senses(detector, [*trained, *held_out], layout).items():  # these stages read no label
        directions = train_symptoms(sense, gates[name].spec, recipe.symptom_steps, checkpoint[name])
        detector.eval()
        profiles[name], grams[name] = fit_gate(name, gates[name], sense, directions, trained, by_bag)
    inputs = {
        name: [torch.tensor(part, device=device) for part in profiles[name].gate_inputs(grams[name])] for name in gates
    }

    network = GatedDetector(detector, gates, inputs)
    train_weighting(network, crops, recipe.weighting_steps, checkpoint["weighting"])
    scorer = calibrate(network, trained, held_out, recipe)

    about = about | {"camera_stem": f"{IMAGENET_MODEL} (Apache-2.0)", "data": _describe(trained, held_out, by_bag)}
    with staged(out) as folder:
        weights = detector.state_dict() | network.gates.state_dict()
        write_arrays(folder / WEIGHTS, {name: tensor.cpu().numpy() for name, tensor in weights.items()})
        card = Card(FORMAT, layout, recipe.widths, steps, OUTPUTS, {}, scorer.layer, about)
        Model(folder, card, profiles, grams, scorer).write()
        write_graphs(load_model(folder))
    for path in checkpoint.values():
        shutil.rmtree(path.parent, ignore_errors=True)
    if not any((out / "checkpoints").iterdir()):
        (out / "checkpoints").rmdir()
    return load_model(out)


def checkpoints(recipe: Recipe, trained: Sequence[Example], work: Path) -> dict[str, Path]:
    """By stage, each in a folder named for all that it and the stages before it depend on."""
    key, paths = hashlib.sha256(), dict[str, Path]()
    for example in trained:
        key.update(example.boxes.tobytes() + example.classes.tobytes() + example.points[:100].tobytes())
    for stages, settings in (
        (("detector",), (recipe.layout, recipe.widths, recipe.steps)),
        (("lidar_gate", "camera_gate"), recipe.symptom_steps),
        (("weighting",), (recipe.weighting_steps, recipe.contexts, recipe.patch_dimensions)),
    ):
        key.update(repr(settings).encode())
        paths |= {stage: work / key.hexdigest()[:8] / f"{stage}.pt" for stage in stages}
    return paths


def _read(recipe: Recipe) -> tuple[list[Example], list[Example]]:
    """Frames to train on, and frames to calibrate on. Simulated ones are too easy for that."""
    sources = [bag_examples(bag, recipe.layout, recipe.base_frame) for bag in recipe.bags]
    examples = chain(*sources, simulated_examples(recipe.simulated_frames, recipe.layout))
    trained, held_out = split(tqdm(examples, "reading", unit="frame", mininterval=2))
    held_out = [example for example in held_out if example.source != SIMULATED]
    if not held_out:
        raise InputError(
            "There are too few labelled frames to keep some back for calibration: one drive needs at least 9."
        )
    if not any(example.strips for example in trained):
        raise InputError("No labelled frame has a camera image. Add such a bag, or simulated frames.")
    return trained, held_out


def _describe(
    trained: Sequence[Example], held_out: Sequence[Example], contexts: dict[str, str]
) -> list[dict[str, Any]]:
    kept = by_source(held_out)
    return [
        {
            "drive": Path(source).name,
            "context": contexts[source],
            "trained_on": len(frames),
            "calibrated_on": len(kept.get(source, [])),
        }
        for source, frames in by_source(trained).items()
    ]
