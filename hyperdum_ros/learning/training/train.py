"""Train our detector on labelled bags, in the paper's order of stages, and write its model folder."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hyperdum_ros.data.labels.folders import label_folder
from hyperdum_ros.data.labels.manifest import licences_of
from hyperdum_ros.errors import InputError
from hyperdum_ros.learning.export import write_graphs
from hyperdum_ros.learning.own_network import DetectorModel, load_detector
from hyperdum_ros.learning.training import checkpoints, process_group
from hyperdum_ros.learning.training.calibration_stage import calibrate
from hyperdum_ros.learning.training.examples import (
    HELD_OUT_SHARE,
    Example,
    by_source,
    read_examples,
    unlabelled_examples,
)
from hyperdum_ros.learning.training.masked_images import read_masked_images
from hyperdum_ros.learning.training.object_files import read_objects
from hyperdum_ros.learning.training.recipe import Recipe
from hyperdum_ros.learning.training.retention import MIN_LABELS, kept_classes, label_counts
from hyperdum_ros.learning.training.stages import TrainedNetwork, TrainingRun, checkpoint_paths, train_network
from hyperdum_ros.runtime.card import CARD, FORMAT, SIGNATURE, Card
from hyperdum_ros.runtime.model import STORED, WEIGHTS, Model, write_arrays
from hyperdum_ros.staging import check_replaceable, staged
from hyperdum_ros.tasks.detection.config import DetectorConfig
from hyperdum_ros.tasks.detection.layout import Layout
from hyperdum_ros.tasks.detection.networks.imagenet import MobileNet, ResNetStem
from hyperdum_ros.tasks.detection.scoring import Scorer
from hyperdum_ros.tasks.detection.widths import Widths
from hyperdum_ros.tasks.registry import load_model

log = logging.getLogger(__name__)


def train(recipe: Recipe, out: Path, about: dict[str, Any]) -> Model | None:
    """Train a model and write it to the folder `out`. A second call with the same recipe resumes an unfinished one.

    `about` goes into the model's card. Under `torchrun`, rank 0 returns the model and the other ranks return None.
    """
    check_replaceable(out, STORED, CARD, SIGNATURE)
    parent = load_detector(recipe.parent) if recipe.parent else None
    if parent and out.resolve().is_relative_to(parent.folder.resolve()):
        raise InputError(f"{out} is where the model to start from lies. Give another folder.")

    with process_group.joined() as device:
        run = _prepare_run(recipe, parent, out)
        trained = train_network(run, device)
        process_group.barrier()
        if not process_group.is_leader():
            return None

    parent_scorer = Scorer.from_calibration(parent.calibration, parent.card.config.class_layer) if parent else None
    scorer = calibrate(trained.network, run, parent_scorer)
    _write_model(out, run.recipe, trained, scorer, about | _provenance(run))
    checkpoints.clear(path.parent for path in run.checkpoints.values())
    return load_model(out)


def _prepare_run(recipe: Recipe, parent: DetectorModel | None, out: Path) -> TrainingRun:
    """Read the frames, and settle all that depends on what they hold."""
    masked_images = read_masked_images(recipe.masks, dict(recipe.mask_classes), recipe.layout)
    objects = read_objects(recipe.objects, recipe.layout, recipe.settings)
    training_objects = len(objects) - int(len(objects) * HELD_OUT_SHARE)
    unlabelled = [
        example for path in recipe.unlabelled for example in unlabelled_examples(path, recipe.layout, recipe.settings)
    ]
    training, held_out = read_examples(
        recipe.bags, recipe.simulated_frames, recipe.layout, recipe.settings, recipe.labels
    )
    if licences := _first_guess_licences(recipe):
        log.warning("Some labels started as a model's boxes, and its licence may bind the new one: %s.", licences)
    kept = kept_classes(training, recipe.layout, parent) if parent else {}
    _warn_of_rare_classes(training, recipe.layout, kept)
    recipe = _fit_history(_fit_radar_width(recipe, training, parent), training)
    return TrainingRun(
        recipe=recipe,
        training=training,
        held_out=held_out,
        unlabelled=unlabelled,
        objects=objects[:training_objects],
        held_out_objects=objects[training_objects:],
        masked_images=masked_images,
        contexts={source: recipe.context_of(source) for source in by_source([*training, *unlabelled])},
        checkpoints=checkpoint_paths(recipe, training, out / checkpoints.CHECKPOINTS, parent),
        parent=parent,
        kept_classes=kept,
    )


def _warn_of_rare_classes(training: Sequence[Example], layout: Layout, kept: Collection[int]) -> None:
    if kept:
        names = ", ".join(layout.classes[index] for index in kept)
        log.warning("These classes have under %d labels, so they keep what the parent knew: %s.", MIN_LABELS, names)
    counts = label_counts(training, layout)
    absent = [name for index, name in enumerate(layout.classes) if not counts[index] and index not in kept]
    if absent:
        log.warning("No label is of these classes: %s.", ", ".join(absent))


def _fit_radar_width(recipe: Recipe, training: Sequence[Example], parent: DetectorModel | None) -> Recipe:
    """Return the recipe with a radar encoder if any frame has a radar, and otherwise without one."""
    if any(example.radar for example in training):
        width = recipe.widths.radar or Widths.radar
    else:
        width = 0
        if parent and parent.card.config.widths.radar:
            log.warning("No bag has a radar, so the new model will not use one.")
    return replace(recipe, widths=replace(recipe.widths, radar=width))


def _fit_history(recipe: Recipe, training: Sequence[Example]) -> Recipe:
    """Return the recipe with no earlier scans if no frame has any, since the weights for them would stay random."""
    if not recipe.layout.history_s or any(len(example.history) for example in training):
        return recipe
    if recipe.parent:
        log.warning("No bag has odometry and labels within a second, so the use of earlier scans is not fine-tuned.")
        return recipe
    return replace(recipe, layout=replace(recipe.layout, history_s=0.0))


def _write_model(out: Path, recipe: Recipe, trained: TrainedNetwork, scorer: Scorer, about: dict[str, Any]) -> None:
    steps = recipe.graph_steps()
    card = Card(
        hyperdum_format=FORMAT,
        steps=steps,
        outputs=("head", *(step.reading for step in steps if step.gate)),
        prototypes={},
        about=about,
        config=DetectorConfig(recipe.layout, recipe.widths, scorer.layer),
    )
    with staged(out) as folder:
        write_arrays(folder / WEIGHTS, trained.weights())
        Model(folder, card, trained.profiles, trained.grams, scorer.calibration()).write()
        write_graphs(load_model(folder))


def _provenance(run: TrainingRun) -> dict[str, Any]:
    """Return the card's entries on where the weights come from."""
    about: dict[str, Any] = {
        "camera_layers": _camera_layers(run),
        "data": _describe_drives(run),
    }
    if run.recipe.objects:
        about["pasted_objects"] = {"trained_on": len(run.objects), "calibrated_on": len(run.held_out_objects)}
    if run.masked_images:
        about["masked_images"] = len(run.masked_images)
    if run.unlabelled:
        about["unlabelled"] = {Path(source).name: len(frames) for source, frames in by_source(run.unlabelled).items()}
    if run.parent:
        about["parent_sha256"] = run.parent.digest()
        about["parent_licence"] = licences_of(run.parent.card.about)
    if licences := _first_guess_licences(run.recipe):
        about["first_guess_licence"] = licences
    if run.kept_classes:
        about["classes_kept_from_parent"] = [run.recipe.layout.classes[index] for index in run.kept_classes]
    return about


def _camera_layers(run: TrainingRun) -> Any:
    """Return where the camera's frozen first layers come from."""
    if run.parent and "camera_layers" in run.parent.card.about:
        return run.parent.card.about["camera_layers"]
    if not run.recipe.imagenet:
        return ["random"]
    parts = (MobileNet, ResNetStem) if run.recipe.widths.fault_stem == "resnet18" else (MobileNet,)
    return [f"{part.SOURCE} (Apache-2.0; trained on ImageNet-1k)" for part in parts]


def _describe_drives(run: TrainingRun) -> list[dict[str, Any]]:
    held_out = by_source(run.held_out)
    return [
        {
            "drive": Path(source).name,
            "context": run.contexts[source],
            "trained_on": len(frames),
            "calibrated_on": len(held_out.get(source, [])),
        }
        for source, frames in by_source(run.training).items()
    ]


def _first_guess_licences(recipe: Recipe) -> str:
    """Return the licences of the models whose boxes the label files started as."""
    folders = filter(None, (label_folder(recipe.labels, bag) for bag in recipe.bags))
    manifests = filter(None, (folder.manifest for folder in folders))
    licences = [manifest.first_guess.licence for manifest in manifests if manifest.first_guess]
    return "; ".join(dict.fromkeys(filter(None, licences)))
