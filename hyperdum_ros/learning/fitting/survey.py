"""The one pass over the bags."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from hyperdum_ros.data.drives import open_bag
from hyperdum_ros.data.recording import Recording
from hyperdum_ros.evaluation.verdicts import Verdicts
from hyperdum_ros.frame import DEGRADED_ABOVE, Frame, Result
from hyperdum_ros.health import FROZEN
from hyperdum_ros.learning.fitting.truth import read_truth
from hyperdum_ros.pipeline import Pipeline
from hyperdum_ros.runtime.model import Model
from hyperdum_ros.settings import Settings

FEWEST_FRAMES = 20
MAX_FRAMES = 1000  # of more, evenly spaced ones are read: a prototype is an average, and has long settled by then
DARK = 10  # grey levels, under which a change of light is mostly noise


@dataclass(frozen=True)
class Sighting:
    moment: int  # among all the survey's frames
    places: NDArray  # (C,) of its features' averages
    patches: NDArray  # (P, C) symptoms
    returns: NDArray | None  # a lidar's, by sector
    light: NDArray | None  # a camera's: the log brightness of each colour, at the top, middle and bottom


@dataclass
class Survey:
    moments: list[tuple[str, float]] = field(default_factory=list)  # each frame's bag, and seconds into it
    sightings: dict[tuple[str, str], list[Sighting]] = field(default_factory=dict)  # by gate and topic
    topics: set[str] = field(default_factory=set)  # also those that gave nothing
    verdicts: list[Verdicts] = field(default_factory=list)  # on the labelled frames whose sensors were all trusted
    seconds: set[int] = field(default_factory=set)  # in which those frames lie
    doubted: int = 0  # the other labelled frames
    notes: list[str] = field(default_factory=list)


def showing_symptoms(model: Model) -> Model:
    """Its engines' outputs then include what the gates judge."""
    symptoms = (step.inputs[1] for step in model.card.steps if step.gate)
    return replace(model, card=replace(model.card, outputs=(*model.card.outputs, *symptoms)))


def survey(paths: Sequence[Path], model: Model, settings: Settings, label_topic: str | None) -> Survey:
    found, model, layout = Survey(), showing_symptoms(model), model.card.layout
    settings, most = replace(settings, min_score=Settings.min_score, class_layer="auto"), -(-MAX_FRAMES // len(paths))
    for path in paths:
        with open_bag(path) as bag:
            pipeline, judged = Pipeline(settings, model), len(found.verdicts) + found.doubted
            recording = Recording(bag, pipeline.settings, layout.strip_width)
            truth = read_truth(bag, label_topic, settings.base_frame, layout.classes, found.notes)
            step, start_ns = (recording.expected_frames - 1) // most + 1, None
            labelled = set(list(truth.labels)[:: len(truth.labels) // most + 1])
            moments = tqdm(recording, path.name, recording.expected_frames, unit="frame", delay=0.3, mininterval=0.5)
            due = 0
            for index, moment in enumerate(moments):
                start_ns = moment.stamp_ns if start_ns is None else start_ns
                if index < due and moment.stamp_ns not in labelled:
                    continue
                (frame, result), due = pipeline.process_messages(recording.intake, moment), index + step
                if result.detections is None:
                    continue
                for key, sighting in _sightings(pipeline, frame, result, len(found.moments)):
                    found.sightings.setdefault(key, []).append(sighting)
                found.moments.append((path.resolve().name, (frame.stamp_ns - start_ns) / 1e9))
                if frame.stamp_ns in truth.labels:
                    main = (result.sensors[topic] for topic in (*frame.scans, *frame.images))
                    if any(health.uncertainty > DEGRADED_ABOVE for health in main if health.state != "missing"):
                        found.doubted += 1
                    else:
                        found.verdicts.append(truth.verdicts(result.detections, frame.stamp_ns))
                        found.seconds.add(frame.stamp_ns // 10**9)
            found.topics |= set(recording.rig.sensors)
            found.notes += recording.problems()
            if truth.labels and judged == len(found.verdicts) + found.doubted:
                found.notes.append(f"The labels of {path.name} were not used: no frame has their stamp.")
    return found


def _sightings(
    pipeline: Pipeline, frame: Frame, result: Result, moment: int
) -> Iterator[tuple[tuple[str, str], Sighting]]:
    specs = {step.name: step.gate for step in pipeline.model.card.steps if step.gate}
    readings, symptoms = (pipeline.task.readings(frame, pipeline.outputs, kind) for kind in ("reading", "symptoms"))
    for topic, health in result.sensors.items():
        if (reading := readings[topic]) and (shown := symptoms[topic]) and health.cause != FROZEN:
            places, patches = specs[reading[0]].places_of(reading[1]), shown[1].reshape(len(shown[1]), -1).T
            light = _light(image.pixels) if (image := frame.images.get(topic)) else None
            yield (
                (reading[0], topic),
                Sighting(moment, places, patches, pipeline.task.coverage.latest.get(topic), light),
            )


def _light(pixels: NDArray) -> NDArray:
    return np.log(np.array([cv2.mean(band)[:3] for band in np.array_split(pixels, 3)]) + DARK).ravel()
