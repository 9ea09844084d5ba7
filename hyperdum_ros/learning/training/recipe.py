"""What to train, and on what data."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from hyperdum_ros.data.drives import stated_context
from hyperdum_ros.errors import InputError
from hyperdum_ros.frame import UNKNOWN
from hyperdum_ros.hdc.spec import GateSpec
from hyperdum_ros.learning.own_network import load_detector
from hyperdum_ros.learning.training import process_group
from hyperdum_ros.learning.training.examples import SIMULATED
from hyperdum_ros.probability.layers import BINS
from hyperdum_ros.runtime.card import Step
from hyperdum_ros.runtime.model import model_folder
from hyperdum_ros.settings import Settings
from hyperdum_ros.tasks.detection.config import detector_steps
from hyperdum_ros.tasks.detection.layout import Layout
from hyperdum_ros.tasks.detection.widths import Widths

DEFAULT_CONTEXT = "day"
MAX_CLASSES = 64
SIMULATED_FRAMES = 150


class StageSteps(NamedTuple):
    """The number of optimiser steps in each stage that takes any."""

    detector: int
    fault_features: int
    weighting: int


@dataclass(frozen=True)
class DetectorPreset:
    layout: Layout
    widths: Widths
    crops: int  # in one process's batch
    crop_cells: int  # raster cells to a side
    steps: StageSteps


PRESETS = {
    "small": DetectorPreset(
        layout=Layout(history_s=1.1),
        widths=Widths(fusion=(32, 48, 96), blocks="light", fault_stem="shared"),
        crops=12,
        crop_cells=96,
        steps=StageSteps(detector=25_000, fault_features=7000, weighting=4500),
    ),
    "large": DetectorPreset(
        layout=Layout(cell_m=0.32, cells=512, strip_width=768, strip_height=192, history_s=1.1),
        widths=Widths(lidar=64, camera=96, fusion=(64, 128, 192), radar=32, fault_stem="shared"),
        crops=16,
        crop_cells=192,
        steps=StageSteps(detector=100_000, fault_features=20_000, weighting=20_000),
    ),
}
FINE_TUNING_STEPS = StageSteps(detector=2000, fault_features=1000, weighting=1000)


def starting_point(preset: str | None, parent: str | None) -> tuple[DetectorPreset, Path | None]:
    """Return the sizes and the schedule for `--preset` or `--from`, and the folder of the model to fine-tune."""
    if preset is not None and preset not in PRESETS:
        raise InputError(f"There is no preset '{preset}'; use one of {', '.join(PRESETS)}.")
    if parent is None:
        return PRESETS[preset or "small"], None
    if preset:
        raise InputError("A fine-tuned model has its parent's sizes, so --preset cannot go with --from.")

    is_shipped_model = parent == "default" and not Path(parent).exists()
    folder = model_folder("" if is_shipped_model else parent)
    config = load_detector(folder).card.config
    nearest_preset = PRESETS["large" if config.layout.cells > Layout.cells else "small"]
    return replace(nearest_preset, layout=config.layout, widths=config.widths, steps=FINE_TUNING_STEPS), folder


def class_names(given: Sequence[str]) -> tuple[str, ...]:
    """Return the distinct names in lower case, as labels are compared. An entry may hold several, between commas."""
    names = tuple(dict.fromkeys(name.strip().lower() for entry in given for name in entry.split(",")))
    if "" in names or UNKNOWN in names:
        raise InputError(f"A class needs a name, and '{UNKNOWN}' is reserved for objects that fit no class.")
    if len(names) > MAX_CLASSES:
        raise InputError(f"There are {len(names)} classes; the limit is {MAX_CLASSES}.")
    return names


def mask_classes(given: Sequence[str]) -> tuple[tuple[int, str], ...]:
    """Return the value and the class of each VALUE=CLASS. An entry may hold several, between commas."""
    names: dict[int, str] = {}
    for pair in (pair for entry in given for pair in entry.split(",")):
        value, _, name = (part.strip() for part in pair.partition("="))
        if not (value.isdecimal() and int(value) <= 255 and name):
            raise InputError(f"'{pair}' is no mask class. Give a value from 0 to 255 and a class, as in 8=car.")
        if names.setdefault(int(value), name.lower()) != name.lower():
            raise InputError(f"The masks' value {value} is given two classes.")
    return tuple(names.items())


@dataclass(frozen=True)
class Recipe:
    """The settings of one training run."""

    bags: tuple[Path, ...]
    steps: int  # of the detector stage
    symptom_steps: int  # of the fault feature stage, for each kind of sensor
    weighting_steps: int
    simulated_frames: int
    contexts: tuple[tuple[str, str], ...] = ()  # each a context, and a pattern for the names of its bags
    settings: Settings = field(default_factory=Settings)  # of which those on the sensors count
    labels: str | None = None  # their topic or their folder
    patch_dimensions: int = GateSpec.patch_dimensions
    bins: int = BINS  # of the ML and MAP layers' histograms
    smoothing: float | None = None  # of those layers; if not given, it is chosen on the held-out frames
    layout: Layout = PRESETS["small"].layout
    widths: Widths = PRESETS["small"].widths
    crops: int = PRESETS["small"].crops
    crop_cells: int = PRESETS["small"].crop_cells
    parent: Path | None = None  # a model to fine-tune
    imagenet: bool = True  # whether the camera's first layers are ImageNet's, or random, if there is no parent
    mixed_precision: bool | None = None  # if not given, it is used on a GPU that has bfloat16
    objects: tuple[Path, ...] = ()  # object databases and labelled drives, whose objects are pasted into the scans
    masks: tuple[Path, ...] = ()  # folders of images with class masks
    mask_classes: tuple[tuple[int, str], ...] = ()  # each a value in those masks, and its class
    unlabelled: tuple[Path, ...] = ()  # drives of nominal sensors, for the gates
    workers: int | None = None  # that draw the batches; if not given, none on the CPU and all other cores beside a GPU

    @property
    def total_crops(self) -> int:
        """The crops in one step of all processes together. A run may resume with other processes, if this stays."""
        return self.crops * process_group.launched_size()

    def context_of(self, source: str) -> str:
        """Return a drive's context: that of the first pattern to match, or its dataset's own, or the default."""
        if source == SIMULATED:
            return SIMULATED
        path = Path(source)
        matching = (context for context, pattern in self.contexts if path.match(pattern))
        return next(matching, None) or stated_context(path) or DEFAULT_CONTEXT

    def graph_steps(self) -> tuple[Step, ...]:
        """Return the graphs and gates of the model's card."""
        return detector_steps(self.layout, self.widths, self.patch_dimensions)
