"""Print the detection figures of docs/results.md that `hyperdum evaluate` does not give.

They are the AP with miscalibrated cameras, the heading errors, the missed people, the boxes from cameras alone, and
the coverage of the covariance ellipses.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
import typer
from drive_frames import read_frames, read_labels
from numpy.typing import NDArray

from hyperdum_ros.data.corruptions import FAULTS_BY_SENSOR, SEVERITIES, Corruption
from hyperdum_ros.data.corruptions.injection import EPISODE
from hyperdum_ros.evaluation.matches import Boxes, GroundTruth, Matches, chosen, joined, match_boxes, pooled
from hyperdum_ros.evaluation.precision import average_precision
from hyperdum_ros.frame import INSIDE_90, Frame, Labels
from hyperdum_ros.messages.palette import SHOWN_SCORE
from hyperdum_ros.pipeline import Pipeline
from hyperdum_ros.research.markdown import as_text, table
from hyperdum_ros.rotations import from_roll_pitch_yaw, rigid
from hyperdum_ros.settings import Settings
from hyperdum_ros.tasks.detection.boxes import XY
from hyperdum_ros.tasks.detection.scoring import PERSON_GROUP, VEHICLE_GROUP

NEAR_VEHICLE_M = 20
NEAR_PERSON_M = 15
FRAME_PERIOD_NS = 10**8
CALIBRATION_ERROR_RAD = np.radians(2)
PITCH_AXIS = np.array([1, 0, 0])  # in a camera's optical frame
YAW_AXIS = np.array([0, 1, 0])
FAULTS = [*FAULTS_BY_SENSOR["camera"], *FAULTS_BY_SENSOR["lidar"]]

# The conditions besides the faults. Radars are used in the first only.
ALL_SENSORS = "all sensors"
CLEAN = "clean"
CAMERAS_ALONE = "cameras alone"
YAW_ERROR = "2° of yaw error in every camera"
PITCH_ERROR = "2° of pitch error in every camera"

type Alteration = Callable[[Frame, int], Frame]  # of a frame, given the number of its episode


@dataclass(frozen=True)
class ScoredDrive:
    """The matched boxes of one drive under one condition."""

    matches: Matches
    ground_truth: GroundTruth
    radii_m: NDArray  # of the 90% ellipses of the near boxes that are scored over SHOWN_SCORE


type Runs = dict[str, ScoredDrive]  # of one drive, by condition


def with_calibration_error(frame: Frame, episode: int, axis: NDArray) -> Frame:
    """Rotate each camera's calibration about one of its own axes. The direction alternates between episodes."""
    angle_rad = -CALIBRATION_ERROR_RAD if episode % 2 else CALIBRATION_ERROR_RAD
    error = rigid(from_roll_pitch_yaw(*(angle_rad * axis)), [0, 0, 0])
    images = {}
    for topic, image in frame.images.items():
        if image:
            pose = image.camera.pose
            images[topic] = image.moved(pose @ error @ np.linalg.inv(pose))
    return frame.having(images)


def with_fault(frame: Frame, episode: int, fault: str) -> Frame:
    """Corrupt every sensor of the fault's kind, with another seed in each episode."""
    return Corruption(fault, SEVERITIES["middle"], seed=episode).of_all(frame)


def run_drive(path: Path, half_views_deg: Mapping[str, float], model: str, faults: Sequence[str]) -> Runs:
    """Run the model over one bag under each condition."""
    cv2.setNumThreads(0)
    pipeline = Pipeline(Settings(model=model, threads=1))
    frames = read_frames(path, pipeline.config.needs)
    half_view_rad = np.radians(half_views_deg.get(path.name, 180))
    run = partial(run_condition, pipeline, labels=read_labels(path), half_view_rad=half_view_rad)

    alterations: dict[str, Alteration] = {
        CLEAN: lambda frame, _: frame,
        CAMERAS_ALONE: lambda frame, _: frame.without(frame.scans),
        YAW_ERROR: partial(with_calibration_error, axis=YAW_AXIS),
        PITCH_ERROR: partial(with_calibration_error, axis=PITCH_AXIS),
        **{fault: partial(with_fault, fault=fault) for fault in faults},
    }
    without_radars = [replace(frame, radars={}) for frame in frames]
    runs = {condition: run(without_radars, alter) for condition, alter in alterations.items()}
    runs[ALL_SENSORS] = run(frames, alterations[CLEAN]) if frames[0].radars else runs[CLEAN]
    return runs


def run_condition(
    pipeline: Pipeline, frames: Sequence[Frame], alter: Alteration, labels: Mapping[int, Labels], half_view_rad: float
) -> ScoredDrive:
    """Alter every frame, and match the detections to the labels."""
    # A nominal episode comes first, from which the pipeline learns each lidar's usual returns.
    pipeline.restart()
    for index, frame in enumerate(frames[:EPISODE]):
        stamp_ns = frames[0].stamp_ns - (EPISODE - index) * FRAME_PERIOD_NS
        pipeline.process(replace(frame, stamp_ns=stamp_ns, pose=None))  # with no pose, its scan is not kept

    classes = pipeline.config.classes
    matched_frames = []
    radii_m = []
    for index, frame in enumerate(frames):
        result = pipeline.process(alter(frame, index // EPISODE))
        if frame.stamp_ns in labels:
            boxes = Boxes.of(result.detections or [], classes)
            matched_frames.append(match_boxes(boxes, labels[frame.stamp_ns], classes, half_view_rad))
            radii_m.append(near_ellipse_radii_m(boxes))
    matches, ground_truth = joined(matched_frames)
    return ScoredDrive(matches, ground_truth, np.concatenate(radii_m))


def near_ellipse_radii_m(boxes: Boxes) -> NDArray:
    """Return the root mean square half-axes of the 90% ellipses of the near, confident boxes."""
    is_near = np.hypot(*boxes.boxes[:, XY].T) < NEAR_VEHICLE_M
    is_confident = boxes.scores.sum(1) > SHOWN_SCORE
    xx, _, yy = boxes.covariances[is_near & is_confident].T
    return np.sqrt(INSIDE_90 * (xx + yy) / 2)


def ellipse_coverage(matches: Matches) -> float:
    """Return the share of the boxes with a label nearby whose 90% ellipse holds that label's centre."""
    has_label = ~np.isnan(matches.squared_error)
    return float(np.mean(matches.squared_error[has_label] <= INSIDE_90))


def miscalibration_rows(drives: Sequence[Runs]) -> Iterator[list[str]]:
    for condition in (YAW_ERROR, PITCH_ERROR):
        runs = [drive[condition] for drive in drives]
        aps = [average_precision((run.matches, run.ground_truth), VEHICLE_GROUP) for run in runs]
        yield [condition, *(f"{ap:.1f}" for ap in aps), f"{np.nanmean(aps):.1f}"]


def mistake_rows(drives: Sequence[Runs]) -> Iterator[list[str]]:
    """Yield the rows on headings and missed people, with a cell for each drive and one for all of them pooled."""
    matches = [drive[ALL_SENSORS].matches for drive in drives]
    yield ["Vehicles that face the wrong way", *map(flipped_cell, [*matches, pooled(matches)])]

    ground_truth = [drive[ALL_SENSORS].ground_truth for drive in drives]
    people = [chosen(labels, labels.group == PERSON_GROUP) for labels in [*ground_truth, pooled(ground_truth)]]
    near = [chosen(labels, labels.range_m < NEAR_PERSON_M) for labels in people]
    behind = [chosen(labels, np.abs(labels.azimuth) > np.pi / 2) for labels in near]
    beside = [chosen(labels, labels.beside) for labels in people]
    yield [f"People missed within {NEAR_PERSON_M} m", *map(missed_cell, near)]
    yield ["… of those behind the vehicle", *map(missed_cell, behind)]
    yield ["People missed beside a vehicle, at any range", *map(missed_cell, beside)]


def flipped_cell(matches: Matches) -> str:
    is_confident_hit = (matches.group == VEHICLE_GROUP) & (matches.hit == 1) & (matches.score >= SHOWN_SCORE)
    return f"{matches.flipped[is_confident_hit].mean():.0%}" if is_confident_hit.any() else ""


def missed_cell(labels: GroundTruth) -> str:
    """Count the labels that have no box, and those that have no confident one."""
    if not len(labels.score):
        return ""
    return f"{np.sum(labels.score == 0)} / {np.sum(labels.score < SHOWN_SCORE)} of {len(labels.score)}"


def cameras_alone_cells(drive: Runs) -> list[str]:
    run = drive[CAMERAS_ALONE]
    labels = chosen(run.ground_truth, is_near_vehicle(run.ground_truth))
    matches = chosen(run.matches, is_near_vehicle(run.matches))
    recall = np.mean(labels.score > 0)
    precision = np.mean(~np.isnan(matches.squared_error))
    return [
        str(len(labels.score)),
        f"{recall:.0%}",
        f"{precision:.0%}",
        f"{ellipse_coverage(matches):.0%}",
        f"{np.median(run.radii_m):.2f} / {np.median(drive[CLEAN].radii_m):.2f}",
    ]


def is_near_vehicle(rows: Matches | GroundTruth) -> NDArray:
    return (rows.group == VEHICLE_GROUP) & (rows.range_m < NEAR_VEHICLE_M)


def coverage_cell(drives: Sequence[Runs], condition: str) -> str:
    """Return the coverage of the confident boxes' ellipses, with the drives pooled."""
    matches = pooled(drive[condition].matches for drive in drives)
    confident = chosen(matches, matches.score >= SHOWN_SCORE)
    return f"{ellipse_coverage(confident):.0%}"


def main(
    bags: list[Path],
    view: Annotated[
        list[str] | None, typer.Option(help="NAME=DEGREES to each side, for a bag that is not labelled all round.")
    ] = None,
    model: Annotated[str, typer.Option(help="A model folder. The shipped model if not given.")] = "",
    faults: Annotated[bool, typer.Option(help="Also measure the ellipses' coverage under each fault.")] = True,
) -> None:
    """Print the detection figures that `hyperdum evaluate` does not give, as Markdown tables."""
    half_views_deg = {name: float(degrees) for name, degrees in (text.split("=") for text in view or ())}
    fault_names = FAULTS if faults else []
    run = partial(run_drive, half_views_deg=half_views_deg, model=model, faults=fault_names)
    with ProcessPoolExecutor(Settings().cpu_threads, get_context("spawn")) as pool:
        drives = list(pool.map(run, bags))

    names = [as_text(bag.name) for bag in bags]
    print(table(["Vehicle AP", *names, "Mean"], miscalibration_rows(drives)), end="\n\n")
    print(table(["", *names, "Pooled"], mistake_rows(drives)), end="\n\n")

    columns = [f"Vehicles within {NEAR_VEHICLE_M} m", "Recall", "Precision", "In the 90% ellipse", "Its radius, m"]
    rows = [[name, *cameras_alone_cells(drive)] for name, drive in zip(names, drives, strict=True)]
    print(table(["Cameras alone", *columns], rows), end="\n\n")

    rows = [[condition, coverage_cell(drives, condition)] for condition in (CLEAN, *fault_names)]
    print(table(["Fault", "In the 90% ellipse"], rows))


if __name__ == "__main__":
    typer.run(main)
