"""hyperdum train"""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hyperdum_ros.cli import run_flags
from hyperdum_ros.cli.options import SENSOR_SETTINGS, with_only
from hyperdum_ros.errors import InputError
from hyperdum_ros.settings import Settings

if TYPE_CHECKING:
    from hyperdum_ros.learning.training.recipe import Recipe

SEGMENTER_PARAMETERS = {"bags", "out", "preset", "modalities", "steps", "weighting_steps", "licence"}


@with_only(*SENSOR_SETTINGS)
def train(
    settings: Settings,
    call: typer.Context,
    bags: Annotated[list[Path], typer.Argument(metavar="BAG...", help="Labelled bags, datasets, or folders of them.")],
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The model folder to write.")],
    parent: Annotated[
        str | None, typer.Option("--from", metavar="MODEL", help="A model to fine-tune; `default` is the shipped one.")
    ] = None,
    preset: Annotated[
        str | None,
        typer.Option(
            help="The model's size: small (to 51 m, for a CPU) if not given. "
            "For GPUs: large (to 82 m), or paper on DeLiVER."
        ),
    ] = None,
    modalities: Annotated[
        list[str] | None,
        typer.Option("--modality", metavar="NAME", help="On DeLiVER: camera, depth, event or lidar. May be repeated."),
    ] = None,
    classes: Annotated[
        list[str] | None,
        typer.Option(
            "--class", metavar="NAME", help="A class to detect, in place of the default four. May be repeated."
        ),
    ] = None,
    steps: Annotated[
        int | None, typer.Option(min=1, help="Training steps of the network. The preset's if not given.")
    ] = None,
    symptom_steps: Annotated[
        int | None, typer.Option(min=1, help="Training steps of each sensor's fault-feature branch.")
    ] = None,
    weighting_steps: Annotated[
        int | None, typer.Option(min=1, help="Training steps of the weighting and the layers after fusion.")
    ] = None,
    batch: Annotated[int | None, typer.Option(min=2, help="Crops in one step of one process.")] = None,
    mixed_precision: Annotated[
        bool | None,
        typer.Option(help="Use bfloat16. If not given, it is used on a GPU that has it.", show_default=False),
    ] = None,
    imagenet: Annotated[
        bool, typer.Option(help="Take the camera's first layers from ImageNet networks. Without it, they are random.")
    ] = True,
    simulated_frames: Annotated[
        int | None,
        typer.Option(min=0, help="Simulated frames to add. If not given, 150, or none with new kinds of class."),
    ] = None,
    context: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=PATTERN",
            help="The context of bags whose name matches; the rest get their dataset's own, or day. May be repeated.",
        ),
    ] = None,
    patch_dimensions: Annotated[
        int, typer.Option(min=64, max=100_000, help="Dimensions of a patch's hypervector.")
    ] = 512,
    bins: Annotated[int, typer.Option(min=1, max=1000, help="Bins of the ML and MAP layers' histograms.")] = 25,
    smoothing: Annotated[
        float | None,
        typer.Option(min=1e-12, max=1, help="Smoothing of those layers. Chosen on held-out frames if not given."),
    ] = None,
    objects: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="PATH", help="An object database or a labelled drive, whose objects are pasted in. May be repeated."
        ),
    ] = None,
    masks: Annotated[
        list[Path] | None,
        typer.Option(metavar="FOLDER", help="Images with class masks, which teach the camera. May be repeated."),
    ] = None,
    mask_class: Annotated[
        list[str] | None,
        typer.Option(metavar="VALUE=CLASS", help="The class that a value in those masks stands for. May be repeated."),
    ] = None,
    unlabelled: Annotated[
        list[Path] | None,
        typer.Option(metavar="BAG", help="A drive of nominal sensors with no labels, for the gates. May be repeated."),
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option(min=0, help="Processes that draw the batches. If not given, all other cores beside a GPU."),
    ] = None,
    labels: run_flags.Labels = None,
    licence: Annotated[
        str, typer.Option(help="The terms that the data puts on the weights, for the card.")
    ] = "not stated",
) -> None:
    """Train a detector on labelled bags, or a segmenter on DeLiVER. Run the same command again to resume."""
    from hyperdum_ros.class_names import are_road_users
    from hyperdum_ros.data.datasets.deliver import Deliver
    from hyperdum_ros.data.drives import find_drives
    from hyperdum_ros.learning.training import train as library
    from hyperdum_ros.learning.training.recipe import (
        SIMULATED_FRAMES,
        Recipe,
        class_names,
        mask_classes,
        starting_point,
    )

    about = {"licence": licence}
    if any(map(Deliver.drives, bags)):
        from hyperdum_ros.learning.segmentation import model_folder as segmentation_model

        _check_segmenter_arguments(call, bags)
        segmenter = segmentation_model.train(bags[0], out, preset or "small", modalities, steps, weighting_steps, about)
        print(f"Model: {segmenter.folder.resolve()}")
        return
    if modalities:
        raise InputError("--modality is for DeLiVER. Give the folder that holds its img/.")
    if parent and not imagenet:
        raise InputError("A fine-tuned model has its parent's camera layers, so --no-imagenet cannot go with --from.")

    drives = [drive.resolve() for drive in find_drives(bags)]
    unlabelled_drives = [drive.resolve() for drive in find_drives(unlabelled or [])]
    contexts = run_flags.parse_contexts(context, [*drives, *unlabelled_drives])
    defaults, parent_folder = starting_point(preset, parent)
    default_steps, default_fault_feature_steps, default_weighting_steps = defaults.steps
    layout = replace(defaults.layout, classes=class_names(classes)) if classes else defaults.layout
    if simulated_frames is None:
        simulated_frames = SIMULATED_FRAMES if are_road_users(layout.classes) else 0
    recipe = Recipe(
        bags=tuple(drives),
        steps=steps or default_steps,
        symptom_steps=symptom_steps or default_fault_feature_steps,
        weighting_steps=weighting_steps or default_weighting_steps,
        simulated_frames=simulated_frames,
        contexts=contexts,
        settings=settings,
        labels=labels,
        patch_dimensions=patch_dimensions,
        bins=bins,
        smoothing=smoothing,
        layout=layout,
        widths=defaults.widths,
        crops=batch or defaults.crops,
        crop_cells=defaults.crop_cells,
        parent=parent_folder,
        imagenet=imagenet,
        mixed_precision=mixed_precision,
        objects=tuple(path.resolve() for path in objects or ()),
        masks=tuple(path.resolve() for path in masks or ()),
        mask_classes=mask_classes(mask_class or []),
        unlabelled=tuple(unlabelled_drives),
        workers=workers,
    )
    about["command"] = _command_line(recipe, preset, classes or [])
    model = library.train(recipe, out, about)
    if model:  # of several processes, only the first gets the model
        print(f"Model: {model.folder.resolve()}")


def _check_segmenter_arguments(call: typer.Context, bags: list[Path]) -> None:
    """Refuse the flags that only a detector has, and any data but DeLiVER's root folder."""
    for parameter in call.command.params:
        is_given = call.params[parameter.name] not in (parameter.default, ())
        if is_given and parameter.name not in SEGMENTER_PARAMETERS:
            raise InputError(f"{parameter.opts[0]} is for detectors, and DeLiVER trains a segmenter.")
    if len(bags) > 1 or not (bags[0] / "img").is_dir():
        raise InputError("To train on DeLiVER, give only the folder that holds img/. Its train split is used.")


def _command_line(recipe: "Recipe", preset: str | None, classes: list[str]) -> str:
    """Return a command that repeats the training, for the card. It spells out the defaults, and has no local path."""
    flags = {
        "from": recipe.parent.resolve().name if recipe.parent else None,
        "preset": preset,
        "steps": recipe.steps,
        "symptom-steps": recipe.symptom_steps,
        "weighting-steps": recipe.weighting_steps,
        "batch": recipe.total_crops,
        "simulated-frames": recipe.simulated_frames,
        "patch-dimensions": recipe.patch_dimensions,
        "bins": recipe.bins,
        "smoothing": recipe.smoothing,
        "base-frame": recipe.settings.base_frame,
        "labels": _without_local_path(recipe.labels),
    }
    words = ["hyperdum", "train", *(bag.name for bag in recipe.bags), "--out=MODEL"]
    words += [f"--{flag}={value}" for flag, value in flags.items() if value is not None]
    sensors = replace(recipe.settings, base_frame=Settings.base_frame, rig=Path(recipe.settings.rig).name)
    words += sensors.as_flags()
    if not recipe.imagenet:
        words.append("--no-imagenet")
    if recipe.mixed_precision is not None:
        words.append("--mixed-precision" if recipe.mixed_precision else "--no-mixed-precision")
    for flag, paths in (("objects", recipe.objects), ("masks", recipe.masks), ("unlabelled", recipe.unlabelled)):
        words += [f"--{flag}={path.name}" for path in paths]
    words += [f"--mask-class={value}={name}" for value, name in recipe.mask_classes]
    words += [f"--class={name}" for name in classes]
    words += [f"--context={name}={pattern}" for name, pattern in recipe.contexts]
    return shlex.join(words)


def _without_local_path(labels: str | None) -> str | None:
    if labels and Path(labels).expanduser().is_dir():
        return Path(labels).expanduser().resolve().name
    return labels
