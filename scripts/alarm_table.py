"""Set the AP that each simulated fault costs against the alarms that it raises, and against Autoware's diagnostics.

Each bag needs labels, a lidar, a camera and 40 frames. Radars are left out, since they would hide what a fault costs.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Annotated, NamedTuple

import cv2
import numpy as np
import typer
from drive_frames import read_frames, read_labels
from numpy.typing import NDArray

from hyperdum_ros.data.corruptions import FAULTS_BY_SENSOR, SEVERITIES, Corruption
from hyperdum_ros.evaluation.matches import Boxes, MatchedSet, joined, match_boxes
from hyperdum_ros.evaluation.precision import average_precision
from hyperdum_ros.frame import Frame, Labels
from hyperdum_ros.pipeline import Pipeline
from hyperdum_ros.research.autoware_rules import BlockageRule, image_warns, visibility_warns
from hyperdum_ros.research.markdown import as_text, table
from hyperdum_ros.settings import Settings
from hyperdum_ros.tasks.detection.scoring import PERSON_GROUP, VEHICLE_GROUP

FRAMES = 40  # of each trial
STRETCH = 10  # frames, over which the AP is measured
COSTLY_LOSS = 0.2  # of the AP
CONFIRMING_FRAMES = 2  # a fault that does not blind raises an alarm in its third frame at the earliest
SETUP_SCANS = 5  # from which the blockage rule learns a lidar's view
FAULTS = [*FAULTS_BY_SENSOR["camera"], *FAULTS_BY_SENSOR["lidar"]]

# The severity in each frame.
FROM_THE_START = "From the start"
SUDDEN = "Sudden"
CREEPING = "Creeping"
ONSETS = {
    FROM_THE_START: np.full(FRAMES, SEVERITIES["middle"]),
    SUDDEN: np.where(np.arange(FRAMES) < STRETCH, 0, SEVERITIES["middle"]),
    CREEPING: np.arange(FRAMES) / (FRAMES - 1),
}
AT_MIDDLE_SEVERITY = (FROM_THE_START, SUDDEN)

RIGHT_NAMES = {
    "underexposure": ("dark",),
    "overexposure": ("overexposed",),
    "blur": ("blurred",),
    "noise": ("noisy",),
    "compression": ("noisy",),
    "mud": ("blocked",),
    "glare": ("overexposed",),
    "raindrops": ("blocked",),
    "torn": ("implausible",),
    "frost": ("blocked", "blurred"),
    "fog": ("precipitation",),
    "jitter": ("noisy",),
    "lost_beams": ("lost_beams",),
    "blocked_sector": ("blocked",),
    "snow": ("precipitation",),
    "spray": ("precipitation",),
    "rain": ("precipitation",),
    "crosstalk": ("noisy",),
    "phantoms": ("noisy",),
    "cut_short": ("blocked", "lost_beams"),  # it takes sectors or beams, by the order of the cloud's points
}


@dataclass(frozen=True)
class Drive:
    name: str
    frames: list[Frame]
    labels: Mapping[int, Labels]
    half_view_rad: float
    blockage_rules: Mapping[str, BlockageRule]  # by the lidar's topic


class Run(NamedTuple):
    """What came of some frames. The arrays are (frames, sensors)."""

    matched: MatchedSet
    is_ok: NDArray
    autoware_is_ok: NDArray
    last_faults: list[str | None]  # of each sensor, in the last frame


@dataclass(frozen=True)
class Trial:
    """One fault with one onset, in every sensor of its kind on one drive."""

    fault: str
    onset: str
    drive: str
    run: Run
    nominal: MatchedSet  # the same frames without the fault

    @property
    def is_faulty(self) -> NDArray:
        return ONSETS[self.onset] > 0

    @property
    def is_settled(self) -> NDArray:
        """Which frames come late enough in the fault for it to have been confirmed."""
        return self.is_faulty.cumsum() > CONFIRMING_FRAMES

    def loss(self, is_counted: NDArray) -> float:
        """Return the share of the AP that the fault costs in those frames."""
        return 1 - overall_ap(self.run.matched, is_counted) / overall_ap(self.nominal, is_counted)

    @property
    def is_costly(self) -> NDArray:
        """Which of the faulty frames lie in a stretch that has lost a fifth of its AP."""
        stretches = np.arange(FRAMES) // STRETCH
        losses = np.array([self.loss(stretches == stretch) for stretch in range(FRAMES // STRETCH)])
        return self.is_faulty & (losses[stretches] >= COSTLY_LOSS)


def overall_ap(matched: MatchedSet, is_counted: NDArray) -> float:
    """Return the mean of the AP of vehicles and of people in those frames, weighted by their numbers of labels."""
    _, ground_truth = matched
    groups = (VEHICLE_GROUP, PERSON_GROUP)
    aps = [average_precision(matched, group, is_counted.astype(float)) for group in groups]
    labels = [np.count_nonzero(is_counted[ground_truth.frame] & (ground_truth.group == group)) for group in groups]
    return float(np.average(np.nan_to_num(aps), weights=labels))


def read_drive(path: Path, pipeline: Pipeline, half_view_deg: float) -> Drive:
    frames = [replace(frame, radars={}) for frame in read_frames(path, pipeline.config.needs)]
    setup_frames = frames[: FRAMES : FRAMES // SETUP_SCANS]
    rules = {topic: BlockageRule([rays(frame, topic) for frame in setup_frames]) for topic in frames[0].scans}
    return Drive(path.name, frames[:FRAMES], read_labels(path), np.radians(half_view_deg), rules)


def rays(frame: Frame, topic: str) -> NDArray:
    """Return a lidar's scan with the lidar at the origin."""
    return frame.clouds[topic] - frame.origin(topic)


def with_fault(frames: Sequence[Frame], fault: str, onset: str, seed: int) -> Iterator[Frame]:
    for frame, severity in zip(frames, ONSETS[onset], strict=True):
        yield Corruption(fault, severity, seed).of_all(frame) if severity else frame


def run(pipeline: Pipeline, drive: Drive, frames: Iterator[Frame], topics: Sequence[str]) -> Run:
    """Give the frames to the pipeline and to Autoware's rules, and note what each says of those sensors."""
    pipeline.restart()
    classes = pipeline.config.classes
    matched_frames = []
    is_ok = []
    autoware_is_ok = []
    for frame, nominal in zip(frames, drive.frames, strict=True):
        result = pipeline.process(frame)
        boxes = Boxes.of(result.detections or [], classes)
        matched_frames.append(match_boxes(boxes, drive.labels[frame.stamp_ns], classes, drive.half_view_rad))
        is_ok.append([result.sensors[topic].state == "ok" for topic in topics])
        autoware_is_ok.append([not autoware_warns(drive, frame, nominal, topic) for topic in topics])
    last_faults: list[str | None] = [result.sensors[topic].fault for topic in topics]
    return Run(joined(matched_frames), np.array(is_ok), np.array(autoware_is_ok), last_faults)


def autoware_warns(drive: Drive, frame: Frame, nominal: Frame, topic: str) -> bool:
    if frame.sensors[topic] is None:
        return True
    if image := frame.images.get(topic):
        return image_warns(image.pixels)
    scan = rays(frame, topic)
    return drive.blockage_rules[topic].warns(scan) or visibility_warns(scan, rays(nominal, topic))


def topics_of(drive: Drive, fault: str) -> list[str]:
    return list(drive.frames[0].kinds[Corruption(fault, 1).sensor])


def run_trials(pipeline: Pipeline, drives: Sequence[Drive], nominal: Mapping[str, Run], rounds: int) -> Iterator[Trial]:
    """Run each fault with each onset. The drives take turns, and with as many rounds as drives each has them all."""
    for round_index in range(rounds):
        for index, (fault, onset) in enumerate(product(FAULTS, ONSETS)):
            drive = drives[(index + round_index) % len(drives)]
            frames = with_fault(drive.frames, fault, onset, seed=index + round_index)
            faulty = run(pipeline, drive, frames, topics_of(drive, fault))
            yield Trial(fault, onset, drive.name, faulty, nominal[drive.name].matched)


def names_by_checks(pipeline: Pipeline, drives: Sequence[Drive], fault: str) -> Iterator[str | None]:
    """Yield what the checks alone call the fault at the end, for one sensor of each drive and each onset."""
    for seed, (drive, onset) in enumerate(product(drives, AT_MIDDLE_SEVERITY)):
        topics = topics_of(drive, fault)
        topic = topics[seed % len(topics)]
        alone = [frame.without(set(frame.sensors) - {topic}) for frame in drive.frames]
        pipeline.restart()
        for frame in with_fault(alone, fault, onset, seed):
            _, findings = pipeline.checks.screen(frame)
        yield findings[topic].fault if topic in findings else None


def name_table(trials: Sequence[Trial], by_checks: Mapping[str, Sequence[str | None]]) -> str:
    rows = []
    shares = []
    for fault in FAULTS:
        runs = [trial.run for trial in trials if trial.fault == fault and trial.onset in AT_MIDDLE_SEVERITY]
        names = [name for faulty in runs for name in faulty.last_faults]
        right_by_checks = [name in RIGHT_NAMES[fault] for name in by_checks[fault]]
        right = [name in RIGHT_NAMES[fault] for name in names]
        wrong_names = sorted({name or "ok" for name in names if name not in RIGHT_NAMES[fault]})
        shares.append([np.mean(right_by_checks), np.mean(right)])
        right_name = " or ".join(f"`{name}`" for name in RIGHT_NAMES[fault])
        rows.append([fault, right_name, count_cell(right_by_checks), count_cell(right), ", ".join(wrong_names)])

    for kind in ("camera", "lidar"):
        is_of_kind = np.isin(FAULTS, list(FAULTS_BY_SENSOR[kind]))
        means = np.array(shares)[is_of_kind].mean(0)
        rows.append([f"**Mean, {kind}**", "", *(f"**{mean:.0%}**" for mean in means), ""])
    return table(["Fault", "Right name", "By the checks alone", "With the gates", "Otherwise"], rows)


def count_cell(is_true: Sequence[bool] | NDArray) -> str:
    return f"{np.count_nonzero(is_true)} of {np.size(is_true)}"


def loss_table(trials: Sequence[Trial]) -> str:
    """Return the table of the AP lost, and of the share of the frames with an alarm: ours, and Autoware's."""
    rows = []
    for fault in FAULTS:
        row = [fault]
        for onset in ONSETS:
            alike = [trial for trial in trials if (trial.fault, trial.onset) == (fault, onset)]
            loss = np.mean([trial.loss(trial.is_faulty) for trial in alike])
            ours = np.mean([~trial.run.is_ok[trial.is_faulty].all(1) for trial in alike])
            theirs = np.mean([~trial.run.autoware_is_ok[trial.is_faulty].all(1) for trial in alike])
            row += [f"{round(100 * loss)}%", f"{ours:.0%} ({theirs:.0%})"]
        rows.append(row)
    columns = [column for onset in ONSETS for column in (f"{onset}: AP lost", "alarm")]
    return table(["Fault", *columns], rows)


def costly_table(trials: Sequence[Trial]) -> str:
    """Return the table of the trials in which a costly fault read ok after it could have been confirmed."""
    rows = []
    for trial in trials:
        is_ok = trial.run.is_ok[trial.is_costly & trial.is_settled].all(1)
        if is_ok.any():
            rows.append([trial.fault, trial.onset, as_text(trial.drive), count_cell(is_ok)])
    return table(["Fault", "Onset", "Drive", "Costly frames that read `ok`"], rows)


def baseline_table(trials: Sequence[Trial], nominal: Sequence[Run]) -> str:
    def row(name: str, cases: Sequence[tuple[Run, NDArray]]) -> list[str]:
        ours = np.concatenate([faulty.is_ok[frames].all(1) for faulty, frames in cases])
        theirs = np.concatenate([faulty.autoware_is_ok[frames].all(1) for faulty, frames in cases])
        return [name, str(len(ours)), f"{ours.mean():.1%}", f"{theirs.mean():.1%}"]

    rows = []
    for kind in ("camera", "lidar"):
        of_kind = [trial for trial in trials if trial.fault in FAULTS_BY_SENSOR[kind]]
        rows.append(row(f"Missed: faults of a {kind}", [(trial.run, trial.is_faulty) for trial in of_kind]))
    rows.append(row("Missed: costly faults", [(trial.run, trial.is_costly) for trial in trials]))
    settled = [(trial.run, trial.is_costly & trial.is_settled) for trial in trials]
    rows.append(row("… from their third frame on", settled))

    ours = np.concatenate([~clean.is_ok.ravel() for clean in nominal])
    theirs = np.concatenate([~clean.autoware_is_ok.ravel() for clean in nominal])
    rows.append(["False alarms, of each sensor", str(len(ours)), f"{ours.mean():.1%}", f"{theirs.mean():.1%}"])
    return table(["", "Frames", "This package", "Autoware's rules"], rows)


def run_nominal(pipeline: Pipeline, drives: Sequence[Drive]) -> dict[str, Run]:
    return {drive.name: run(pipeline, drive, iter(drive.frames), list(drive.frames[0].sensors)) for drive in drives}


def main(
    bags: list[Path],
    view: Annotated[
        list[str] | None, typer.Option(metavar="BAG=DEGREES", help="The labelled angle to each side, if not 180.")
    ] = None,
    model: Annotated[str, typer.Option(help="A model folder. The shipped model if not given.")] = "",
    rounds: Annotated[int, typer.Option(min=1, help="On how many of the bags to run each fault and onset.")] = 1,
) -> None:
    """Print the names, the costs and the alarms of the faults, as Markdown tables."""
    cv2.setNumThreads(0)
    half_views_deg = dict(entry.split("=") for entry in view or [])
    pipeline = Pipeline(Settings(model=model, threads=1))
    drives = [read_drive(path, pipeline, float(half_views_deg.get(path.name, 180))) for path in bags]

    nominal = run_nominal(pipeline, drives)
    trials = list(run_trials(pipeline, drives, nominal, rounds))
    by_checks = {fault: list(names_by_checks(pipeline, drives, fault)) for fault in FAULTS}
    tables = (
        name_table(trials, by_checks),
        loss_table(trials),
        costly_table(trials),
        baseline_table(trials, list(nominal.values())),
    )
    print(*tables, sep="\n\n")


if __name__ == "__main__":
    typer.run(main)
