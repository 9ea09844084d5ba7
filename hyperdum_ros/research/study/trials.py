"""Encode and cache the frames on which every variant is measured. A trial is one frame in one condition."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from hyperdum_ros.data.corruptions import FAULTS_BY_SENSOR, SEVERITIES, Corruption
from hyperdum_ros.data.corruptions.corner_cases import CORNER_CASES
from hyperdum_ros.data.drives import open_bag
from hyperdum_ros.data.recording import Recording
from hyperdum_ros.errors import InputError
from hyperdum_ros.frame import Frame, Labels
from hyperdum_ros.learning.fitting.labels import trusted_half_view_rad
from hyperdum_ros.learning.own_network import DetectorModel
from hyperdum_ros.learning.training.calibration_stage import whole_batch
from hyperdum_ros.learning.training.examples import Example, by_source, make_example
from hyperdum_ros.research.study import cache
from hyperdum_ros.research.study.cache import DROPOUT, KINDS, NOISE, TRUTH, Tensors
from hyperdum_ros.research.study.encoders import FrozenEncoders, pooled_features
from hyperdum_ros.sensors.needs import SensorNeeds
from hyperdum_ros.sensors.rig import NONE
from hyperdum_ros.settings import Settings
from hyperdum_ros.staging import write_whole
from hyperdum_ros.tasks.detection.coverage import FIRST_SCANS, usual_of
from hyperdum_ros.tasks.detection.range_images import make_range_image
from hyperdum_ros.tasks.detection.raster import cell_centres

# The conditions, beside the paper's CORNER_CASES.
CLEAN = "Clean"
CORRUPTED = "Corrupted"

FAULTS = (*FAULTS_BY_SENSOR["camera"], *FAULTS_BY_SENSOR["lidar"])
FAULTS_PER_FRAME = 3
BLOCK_CELLS = 8  # a window on the head's map is made of whole blocks
BIRDS_EYE_MAPS = ("table", "lidar.features", f"lidar.{DROPOUT}", f"lidar.{NOISE}", "lidar.tiles", "lidar.patches")
INDEX = "trials.json"  # written last, so a folder that has it is complete


@dataclass(frozen=True)
class StudyTrial:
    """A trial's entry in the index."""

    condition: str
    sensor: str | None  # the kind that is faulty
    place: float  # along its drive, from 0 to 1
    half_view: float  # of the labels, in radians
    names: Sequence[str]  # of the labels
    boxes: list[list[float]]

    @property
    def labels(self) -> Labels:
        return Labels(tuple(self.names), np.reshape(self.boxes, (-1, 7)))


def is_cached(folder: Path) -> bool:
    return (folder / INDEX).exists()


def read_trials(folder: Path, conditions: Collection[str]) -> Iterator[tuple[StudyTrial, Tensors]]:
    """Yield a folder's trials in those conditions, with their tensors."""
    for number, entry in enumerate(json.loads((folder / INDEX).read_text())):
        trial = StudyTrial(**entry)
        if trial.condition in conditions:
            yield trial, cache.read(_trial_file(folder, number))


def cache_held_out(model: DetectorModel, examples: Sequence[Example], folder: Path, needs: Collection[str]) -> None:
    """Cache clean, held-out frames of the training drives, on which each variant's scores are calibrated."""
    encoders = FrozenEncoders(model)
    class_names = (*encoders.layout.classes, "other")
    trials: list[StudyTrial] = []
    for drive in by_source(examples).values():
        half_view_rad = trusted_half_view_rad([example.boxes for example in drive])
        for example in drive:
            cache.write(_trial_file(folder, len(trials)), encode_frame(encoders, example, None, half_view_rad, needs))
            names = [class_names[index] for index in example.classes]
            boxes = example.boxes.tolist()
            trials.append(StudyTrial(CLEAN, sensor=None, place=0, half_view=half_view_rad, names=names, boxes=boxes))
    _write_index(folder, trials)


def cache_drive(
    model: DetectorModel,
    path: Path,
    folder: Path,
    max_frames: int,
    conditions: Collection[str],
    needs: Collection[str],
    base_frame: str,
) -> None:
    """Cache evenly spaced, labelled frames of a test drive, each in all the `conditions`."""
    encoders = FrozenEncoders(model)
    trials: list[StudyTrial] = []
    with open_bag(path) as bag:
        labels = bag.labels(bag.label_topic, base_frame)
        half_view_rad = trusted_half_view_rad([frame.boxes for frame in labels.values()])
        places = _spaced_places(sorted(labels), max_frames)
        settings = Settings(base_frame=base_frame, radar_topics=(NONE,))
        frames = _frames_with_scans(Recording(bag, settings, SensorNeeds(encoders.layout.strip_width)), places)

        # As on a vehicle, the usual returns come from the first scans. No frame is compared with its own clean self.
        first_frames = list(islice(frames, FIRST_SCANS))
        if not first_frames:
            raise InputError(f"No label in {path} has the stamp of a usable lidar scan.")
        usual_returns = usual_of([_returns_by_sector(frame) for frame in first_frames])

        for number, frame in enumerate(chain(first_frames, frames)):
            truth = labels[frame.stamp_ns]
            levelled = truth if frame.ground_from_frame is None else truth.moved(frame.ground_from_frame)
            for condition, sensor, fault, version in _versions(frame, number):
                if condition not in conditions:
                    continue
                torch.manual_seed(len(trials))
                example = make_example(str(path), version, truth, encoders.layout)
                tensors = encode_frame(encoders, example, usual_returns, half_view_rad, needs, fault)
                cache.write(_trial_file(folder, len(trials)), tensors)
                trial = StudyTrial(
                    condition=condition,
                    sensor=sensor,
                    place=places[frame.stamp_ns],
                    half_view=half_view_rad,
                    names=levelled.names,
                    boxes=levelled.boxes.tolist(),
                )
                trials.append(trial)
    _write_index(folder, trials)


@torch.no_grad()
def encode_frame(
    encoders: FrozenEncoders,
    example: Example,
    usual_returns: NDArray | None,
    half_view_rad: float,
    needs: Collection[str],
    fault: Corruption | None = None,
) -> Tensors:
    """Encode a whole frame, and cut its bird's-eye maps to the window that holds the labelled view.

    The tensor `corner` gives that window's first row and column. It is symmetric from left to right.
    """
    layout = encoders.layout
    cells = layout.coarse.cells
    batch, _ = whole_batch(example, usual_returns, layout)
    features = encoders.detector.encode(batch)
    tensors = encoders.extras(features, batch, needs)
    tensors["table"] = batch["table"]
    for kind in KINDS:
        tensors[f"{kind}.features"] = features[kind]
        tensors |= pooled_features(kind, features[kind])
        own_fault = fault if fault and fault.sensor == kind else None
        tensors[f"{kind}.{TRUTH}"] = cache.true_faults([own_fault] * len(features[kind]))
    centres_m = cell_centres((-layout.range_m, -layout.range_m), cells, layout.head_cell_m)
    tensors |= cache.cell_indices(centres_m[None], batch["sectors"], len(batch["strips"]), layout)

    row = _window_start(min(np.cos(half_view_rad), 0), cells)
    column = _window_start(-np.sin(min(half_view_rad, np.pi / 2)), cells)
    for name in BIRDS_EYE_MAPS:
        if name in tensors:
            tensors[name] = tensors[name][..., row:, column : cells - column]
    tensors["corner"] = torch.tensor([row, column])
    return tensors


def _window_start(lowest: float, cells: int) -> int:
    """Return the first cell of a window that reaches half a block beyond `lowest`, a share of the map's range."""
    cell = int(cells / 2 * (1 + lowest) - BLOCK_CELLS / 2)
    return max(cell // BLOCK_CELLS, 0) * BLOCK_CELLS


def _spaced_places(stamps_ns: Sequence[int], count: int) -> dict[int, float]:
    """Choose at most `count` evenly spaced stamps, and return each one's place along the drive, from 0 to 1."""
    if not stamps_ns:
        return {}
    indices = np.linspace(0, len(stamps_ns) - 1, count).round().astype(int)
    return {stamps_ns[index]: index / len(stamps_ns) for index in indices}


def _frames_with_scans(recording: Recording, stamps_ns: Collection[int]) -> Iterator[Frame]:
    for synced in recording:
        if synced.stamp_ns in stamps_ns:
            frame = recording.frame_builder.decode(synced)
            if len(frame.points):
                yield frame


def _returns_by_sector(frame: Frame) -> NDArray:
    first_lidar = next(iter(frame.scans))
    _, returns = make_range_image(frame.points, frame.origin(first_lidar))
    return returns


def _versions(frame: Frame, number: int) -> Iterator[tuple[str, str | None, Corruption | None, Frame]]:
    """Yield each condition, the kind of sensor that is faulty in it, any fault of the library, and the frame.

    From frame to frame, the library's faults take turns, at middle severity.
    """
    yield CLEAN, None, None, frame
    for turn in range(FAULTS_PER_FRAME):
        offset = turn * len(FAULTS) // FAULTS_PER_FRAME
        corruption = Corruption(FAULTS[(number + offset) % len(FAULTS)], SEVERITIES["middle"], number)
        yield CORRUPTED, corruption.sensor, corruption, corruption.of_all(frame)
    for name, corrupt in CORNER_CASES.items():
        sensor = "lidar" if "Lidar" in name else "camera"
        yield name, sensor, None, corrupt(frame)


def _trial_file(folder: Path, number: int) -> Path:
    return folder / f"{number}.safetensors"


def _write_index(folder: Path, trials: Sequence[StudyTrial]) -> None:
    write_whole(folder / INDEX, json.dumps([asdict(trial) for trial in trials]).encode())
