"""Measure how well the gates detect each simulated fault. Each bag needs a lidar and a camera."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, pairwise, product
from multiprocessing import get_context
from pathlib import Path
from typing import Annotated, NamedTuple

import cv2
import numpy as np
import typer
from drive_frames import read_frames
from mahalanobis import Baselines, fit_baselines
from numpy.typing import NDArray
from scipy.stats import mannwhitneyu

from hyperdum_ros.data.bags.writer import bag_writer
from hyperdum_ros.data.corruptions import FAULTS_BY_SENSOR, SEVERITIES, UNSEEN, Corruption
from hyperdum_ros.data.corruptions.injection import EPISODE
from hyperdum_ros.data.drives import open_bag
from hyperdum_ros.frame import Finding, Frame, GateOutput, Result
from hyperdum_ros.health.checks import SensorChecks
from hyperdum_ros.learning.fitting.fit import fit
from hyperdum_ros.learning.fitting.survey import with_fault_feature_outputs
from hyperdum_ros.pipeline import Pipeline
from hyperdum_ros.probability.calibration import rate_bound
from hyperdum_ros.research.markdown import table
from hyperdum_ros.sensors.rig_file import RigFile
from hyperdum_ros.settings import Settings
from hyperdum_ros.tasks.detection.cylindrical_images import make_cylindrical_image
from hyperdum_ros.tasks.detection.layout import Layout
from hyperdum_ros.tasks.detection.range_images import make_range_image
from hyperdum_ros.tasks.registry import open_model

TRAINED = [fault for kind in ("camera", "lidar") for fault in FAULTS_BY_SENSOR[kind] if fault not in UNSEEN]
FAULTS = [*TRAINED, *UNSEEN]
# These corrupt only a region.
LOCAL_FAULTS = ("mud", "glare", "raindrops", "torn", "frost", "blocked_sector", "cut_short", "phantoms")
MIN_CHANGE_GREYS = 8  # a pixel that changes by more is corrupted
MIN_CORRUPTED_SHARE = 0.1  # of a patch's pixels or returns, above which the patch is corrupted
SPLIT_MARGIN_NS = 10**7  # so that no message of the first measured frame is among those of the fit
GATE = "The gate"


class Localisation(NamedTuple):
    is_correct: bool  # whether the most uncertain patch is a corrupted one
    chance: float  # the share of all patches that are corrupted


@dataclass(frozen=True)
class Reading:
    """What the pipeline said of one sensor in one frame."""

    topic: str
    gate: str
    uncertainty: float
    is_degraded: bool
    is_most_uncertain: bool  # of the frame's sensors
    fault_features: NDArray
    localisation: Localisation | None = None  # only under a local fault


@dataclass(frozen=True)
class DriveReadings:
    """The readings of one drive. Those under a fault are of the faulty sensor, from the fault's first frame on."""

    nominal: list[Reading]  # of every sensor, with no fault
    moving: dict[tuple[str, str], list[Reading]]  # by fault and severity; the fault moves after each episode
    held: dict[str, list[Reading]]  # by fault, which stays in one place of one sensor, at middle severity


class NoChecks(SensorChecks):
    def screen(self, frame: Frame) -> tuple[Frame, dict[str, Finding]]:
        return frame, {}


class GatesAlone(Pipeline):
    """The pipeline without the checks that come before its network, so that all it reports is from the gates."""

    def restart(self) -> None:
        super().restart()
        self.checks = NoChecks(RigFile())


def read_drive(path: Path, model_name: str, fitted: bool) -> DriveReadings:
    """Run the model over one bag: as it is, and under each fault."""
    cv2.setNumThreads(0)
    model = open_model(model_name)
    frames = read_frames(path, model.card.config.needs)
    with tempfile.TemporaryDirectory() as work:
        if fitted:
            frames = frames[len(frames) // 2 :]
            folder = fit_before(frames[0].stamp_ns - SPLIT_MARGIN_NS, path, model_name, Path(work))
            model = open_model(str(folder))
        pipeline = GatesAlone(Settings(threads=1), with_fault_feature_outputs(model))

        nominal = list(nominal_readings(pipeline, frames))
        moving = {}
        held = {}
        for fault in FAULTS:
            for name, severity in SEVERITIES.items():
                moving[fault, name] = list(faulty_readings(pipeline, frames, Corruption(fault, severity), EPISODE))
            middle = Corruption(fault, SEVERITIES["middle"])
            held[fault] = list(faulty_readings(pipeline, frames, middle, episode_frames=len(frames)))
    return DriveReadings(nominal, moving, held)


def fit_before(stop_ns: int, path: Path, model_name: str, work: Path) -> Path:
    """Fit the model to the bag's messages before that time, and return the new model's folder."""
    with open_bag(path) as bag, bag_writer(work / "bag") as write:
        for record in bag.messages(bag.types, stop_ns=stop_ns):
            write(*record)
    fit([work / "bag"], work / "model", Settings(model=model_name, threads=1))
    return work / "model"


def nominal_readings(pipeline: Pipeline, frames: Sequence[Frame]) -> Iterator[Reading]:
    pipeline.restart()
    for frame in frames:
        result = pipeline.process(frame)
        for output in result.gates:
            yield reading_of(output, result)


def faulty_readings(
    pipeline: Pipeline, frames: Sequence[Frame], fault: Corruption, episode_frames: int
) -> Iterator[Reading]:
    """Corrupt one sensor after some nominal frames. Each episode has another seed, and the next sensor of the kind."""
    pipeline.restart()
    for frame in frames[:EPISODE]:
        pipeline.process(frame)

    for index, clean in enumerate(frames[EPISODE:]):
        episode = index // episode_frames
        topics = list(clean.kinds[fault.sensor])
        topic = topics[episode % len(topics)]
        corrupted = replace(fault, seed=episode).of_frame(clean, topic)
        result = pipeline.process(corrupted)
        for output in result.gates:
            if output.topic != topic:
                continue
            reading = reading_of(output, result)
            patches = result.sensors[topic].patches
            if fault.kind in LOCAL_FAULTS and patches is not None:
                reading = replace(reading, localisation=localise(clean, corrupted, topic, patches))
            yield reading


def reading_of(output: GateOutput, result: Result) -> Reading:
    assert output.fault_features is not None
    health = result.sensors[output.topic]
    highest = max(result.sensors[other.topic].uncertainty for other in result.gates)
    return Reading(
        topic=output.topic,
        gate=output.gate,
        uncertainty=health.uncertainty,
        is_degraded=health.state == "degraded",
        is_most_uncertain=health.uncertainty == highest,
        fault_features=output.fault_features,
    )


def localise(clean: Frame, corrupted: Frame, topic: str, patch_uncertainties: NDArray) -> Localisation:
    """Compare a sensor's most uncertain patch with the patches that the fault has changed."""
    if topic in clean.scans:
        shares = lost_returns(clean, corrupted, topic)
    else:
        shares = changed_pixels(clean, corrupted, topic, patch_uncertainties.shape)
    is_corrupted = shares.ravel() > MIN_CORRUPTED_SHARE
    counts = shares.ravel() >= 0  # a lidar's sector that has gained returns says nothing about losing them
    return Localisation(bool(is_corrupted[patch_uncertainties.argmax()]), float(is_corrupted[counts].mean()))


def lost_returns(clean: Frame, corrupted: Frame, topic: str) -> NDArray:
    """Return the share of each sector's returns that a lidar has lost."""
    _, before = make_range_image(clean.clouds[topic], clean.origin(topic))
    _, after = make_range_image(corrupted.clouds[topic], corrupted.origin(topic))
    return (before - after) / np.maximum(before, 1)


def changed_pixels(clean: Frame, corrupted: Frame, topic: str, patch_grid: tuple[int, ...]) -> NDArray:
    """Return the share of each patch's pixels that have clearly changed in a camera's cylindrical image."""
    clean_image = clean.images[topic]
    corrupted_image = corrupted.images[topic]
    assert clean_image
    assert corrupted_image
    before = make_cylindrical_image(clean_image, Layout())
    after = make_cylindrical_image(corrupted_image, Layout())
    is_changed = cv2.absdiff(before, after).max(2) > MIN_CHANGE_GREYS
    rows, columns = patch_grid
    return cv2.resize(is_changed.astype(float), (columns, rows), interpolation=cv2.INTER_AREA)


def auroc(nominal: Sequence[float] | NDArray, faulty: Sequence[float] | NDArray) -> float:
    """Return the probability that a faulty sample scores above a nominal one."""
    return float(mannwhitneyu(faulty, nominal).statistic / len(nominal) / len(faulty))


type Aurocs = dict[tuple[str, str], float]  # by fault and severity


def aurocs_by_method(
    groups: Sequence[Sequence[DriveReadings]], baselines: Mapping[str, Baselines]
) -> dict[str, Aurocs]:
    """Return the AUROCs of the gate and of its baselines. Each group's drives are pooled, and the groups averaged."""
    values: defaultdict[str, defaultdict[tuple[str, str], list[float]]] = defaultdict(lambda: defaultdict(list))
    for drives in groups:
        nominal_by_gate = defaultdict(list)
        for drive in drives:
            for reading in drive.nominal:
                nominal_by_gate[reading.gate].append(anomaly_scores(reading, baselines))

        for condition in product(FAULTS, SEVERITIES):
            readings = [reading for drive in drives for reading in drive.moving[condition]]
            nominal = nominal_by_gate[readings[0].gate]
            faulty = [anomaly_scores(reading, baselines) for reading in readings]
            for method in faulty[0]:
                area = auroc([scores[method] for scores in nominal], [scores[method] for scores in faulty])
                values[method][condition].append(area)

    means = {}
    for method, by_condition in values.items():
        means[method] = {condition: float(np.mean(areas)) for condition, areas in by_condition.items()}
    return means


def anomaly_scores(reading: Reading, baselines: Mapping[str, Baselines]) -> dict[str, float]:
    """Return the gate's uncertainty and each baseline's distance, by method."""
    scores = {GATE: reading.uncertainty}
    if reading.gate in baselines:
        scores |= baselines[reading.gate].distances(reading.fault_features)
    return scores


def fault_table(drives: Sequence[DriveReadings], aurocs: Aurocs) -> str:
    rows = []
    for fault in FAULTS:
        readings = {}
        for severity in SEVERITIES:
            readings[severity] = [reading for drive in drives for reading in drive.moving[fault, severity]]
        uncertainties = [np.mean([reading.uncertainty for reading in readings[severity]]) for severity in SEVERITIES]
        in_time = sum(drive.moving[fault, "severe"][EPISODE - 1].is_degraded for drive in drives)
        most_uncertain = np.mean([reading.is_most_uncertain for reading in readings["middle"]])
        rows.append(
            [
                f"{fault} (unseen)" if fault in UNSEEN else fault,
                *(f"{aurocs[fault, severity]:.3f}" for severity in SEVERITIES),
                " / ".join(f"{uncertainty:.2f}" for uncertainty in uncertainties),
                f"{in_time} of {len(drives)}",
                *held_cells([drive.held[fault] for drive in drives]),
                f"{most_uncertain:.0%}",
                localisation_cell(readings["middle"]),
            ]
        )
    columns = ["Fault", "AUROC: mild", "middle", "severe", "Uncertainty", "In time", "Held", "Lapses"]
    return table([*columns, "Right sensor", "Right patch (chance)"], rows)


def held_cells(readings_by_drive: Sequence[Sequence[Reading]]) -> list[str]:
    """Return the share of frames that are degraded from the fault's fifth on, and how often the state went back."""
    settled_states = []
    lapses = 0
    for readings in readings_by_drive:
        states = [reading.is_degraded for reading in readings]
        settled_states += states[EPISODE - 1 :]
        lapses += sum(before and not after for before, after in pairwise(states))
    return [f"{np.mean(settled_states):.0%}", str(lapses)]


def localisation_cell(readings: Sequence[Reading]) -> str:
    localisations = [reading.localisation for reading in readings if reading.localisation]
    if not localisations:
        return ""
    correct_share, chance = np.mean(localisations, axis=0)
    return f"{correct_share:.0%} ({chance:.0%})"


def method_table(per_drive: Mapping[str, Aurocs], pooled: Mapping[str, Aurocs]) -> str:
    def mean_cell(aurocs: Aurocs, faults: Sequence[str]) -> str:
        return f"{np.mean([aurocs[condition] for condition in product(faults, SEVERITIES)]):.4f}"

    rows = []
    for method, aurocs in per_drive.items():
        cells = [mean_cell(aurocs, faults) for faults in (TRAINED, UNSEEN, FAULTS)]
        rows.append([method, *cells, mean_cell(pooled[method], FAULTS)])
    return table(["Mean AUROC", "Trained faults", "Unseen faults", "All", "All, drives pooled"], rows)


def false_alarms(drives: Sequence[DriveReadings]) -> str:
    """Return a paragraph on how often a nominal sensor was degraded."""
    states_by_sensor: list[list[bool]] = []
    frame_has_alarm: list[bool] = []
    for drive in drives:
        states_by_topic = defaultdict(list)
        for reading in drive.nominal:
            states_by_topic[reading.topic].append(reading.is_degraded)
        states_by_sensor += states_by_topic.values()
        frame_has_alarm += [any(states) for states in zip(*states_by_topic.values(), strict=True)]

    alarms = sum(frame_has_alarm)
    frames = len(frame_has_alarm)
    episodes = sum(is_degraded for states in states_by_sensor for is_degraded, _ in groupby(states))
    alarmed_sensors = sum(any(states) for states in states_by_sensor)
    sensors = len(states_by_sensor)
    return (
        f"Without faults, a sensor is degraded in {alarms} of {frames} frames, in {episodes} episodes. "
        f"The 95% upper bounds are {rate_bound(alarms, frames):.1%} of frames, if those were independent, and "
        f"{rate_bound(alarmed_sensors, sensors):.0%} of such recordings of one sensor ({sensors} were seen)."
    )


def main(
    bags: list[Path],
    trained_on: Annotated[
        Path | None, typer.Option(help="A folder of the model's training bags, to fit the Mahalanobis baselines to.")
    ] = None,
    model: Annotated[str, typer.Option(help="A model folder. The shipped model if not given.")] = "",
    fitted: Annotated[bool, typer.Option(help="Fit on each bag's first half, and measure on its second.")] = False,
) -> None:
    """Print how well each fault is detected, as Markdown tables."""
    with ProcessPoolExecutor(Settings().cpu_threads, get_context("spawn")) as pool:
        drives = list(pool.map(partial(read_drive, model_name=model, fitted=fitted), bags))
    baselines = fit_baselines(open_model(model), sorted(trained_on.iterdir())) if trained_on else {}
    per_drive = aurocs_by_method([[drive] for drive in drives], baselines)
    pooled = aurocs_by_method([drives], baselines)
    print(fault_table(drives, per_drive[GATE]), method_table(per_drive, pooled), false_alarms(drives), sep="\n\n")


if __name__ == "__main__":
    typer.run(main)
