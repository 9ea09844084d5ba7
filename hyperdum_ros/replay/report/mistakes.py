"""A drive's worst misses and wrong boxes, each with a close-up and a bird's-eye view."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.data.bags.bag import Bag
from hyperdum_ros.errors import InputError
from hyperdum_ros.evaluation.box_evaluator import BoxEvaluator
from hyperdum_ros.evaluation.error_kinds import (
    DUPLICATE,
    GHOST,
    MISPLACED,
    MISSED,
    NONE,
    WRONG_SIZE,
    BoxError,
    find_errors,
)
from hyperdum_ros.evaluation.outcome import Outcome
from hyperdum_ros.frame import NO_POINTS, UNKNOWN, Frame, Labels
from hyperdum_ros.messages.palette import SHOWN_SCORE
from hyperdum_ros.replay.frame_reader import FrameReader
from hyperdum_ros.replay.job import Job
from hyperdum_ros.replay.report.birds_eye_view import draw_birds_eye_view
from hyperdum_ros.replay.report.camera_view import draw_close_up
from hyperdum_ros.replay.report.pictures import LABEL_RGB, MISTAKE_RGB, DrawnBox, base64_jpeg, box_array, class_rgb
from hyperdum_ros.replay.summaries import JsonDict

MISS = "miss"
FALSE_ALARM = "false"  # any box that is wrong
MAX_SHOWN = {MISS: 6, FALSE_ALARM: 9}

# Two mistakes may be the same object, seen again, if they are this close in time and in place.
SAME_OBJECT_S = 2.0
SAME_OBJECT_M = 2.0
MAX_RELATIVE_SPEED_MPS = 60.0

VIEW_RANGE_M = 9.0  # around the mistake
VIEW_SIZE = 360
MIN_IMAGE_WIDTH = 1000  # at which images are decoded for a close-up
PICTURE_KEYS = ("above", "camera")


def worst_mistakes(evaluator: BoxEvaluator, outcome: Outcome, bag: Bag, job: Job) -> list[JsonDict]:
    """Return misses from every band of range and then wrong boxes of every kind, each with its pictures."""
    errors_by_stratum = defaultdict(list)
    for error in find_errors(evaluator, outcome):
        errors_by_stratum[_stratum(error)].append(error)
    candidates = []
    for errors in errors_by_stratum.values():
        for error in _worst_distinct(errors, evaluator, outcome):
            candidates.append(_record(error, evaluator, outcome) | {"count": len(errors), "source": error})
    records = worst_across_drives(candidates)

    try:
        reader = FrameReader(bag, job, MIN_IMAGE_WIDTH)
    except InputError:  # a bag may hold boxes and no sensor
        reader = None
    for record in sorted(records, key=lambda record: record["time_s"]):
        frame = reader.read(record["time_s"], record["stamp_ns"]) if reader else None
        record.update(_draw_mistake(record.pop("source"), evaluator, frame))
    return records


def worst_across_drives(records: Iterable[JsonDict]) -> list[JsonDict]:
    """Return the mistakes to show. Each band of misses and each kind of wrong box takes its turn, the largest first."""
    worst_first = sorted(records, key=lambda record: record["rank"])
    shown = []
    for kind, limit in MAX_SHOWN.items():
        by_stratum = defaultdict(list)
        for record in worst_first:
            if record["kind"] == kind:
                by_stratum[record["stratum"]].append(record)
        strata = sorted(by_stratum.values(), key=lambda stratum: -max(record["count"] for record in stratum))
        in_turn = filter(None, chain.from_iterable(zip_longest(*strata)))
        shown += list(in_turn)[:limit]
    return shown


def without_pictures(record: JsonDict) -> JsonDict:
    return {key: value for key, value in record.items() if key not in PICTURE_KEYS}


def _stratum(error: BoxError) -> str:
    return error.band if error.kind == MISSED else error.kind


def _rank(error: BoxError) -> float:
    """Return a number that is lower for a nearer miss, and for a more confident wrong box."""
    return error.range_m if error.kind == MISSED else -error.score


def _box_of(error: BoxError, evaluator: BoxEvaluator) -> NDArray:
    """Return the (7,) box to mark: the wrong one, or the label that was missed."""
    return evaluator.truth.boxes[error.label] if error.box == NONE else evaluator.boxes.boxes[error.box]


def _record(error: BoxError, evaluator: BoxEvaluator, outcome: Outcome) -> JsonDict:
    frames = outcome.frames
    return {
        "kind": MISS if error.kind == MISSED else FALSE_ALARM,
        "error": error.kind,
        "stratum": _stratum(error),
        "rank": _rank(error),
        "what": _describe(error, evaluator),
        "range_m": error.range_m,
        "box": _box_of(error, evaluator).tolist(),
        "time_s": float(frames.time_s[error.frame]),
        "stamp_ns": int(frames.stamp_ns[error.frame]),
        "trouble": str(frames.trouble[error.frame]),
    }


def _describe(error: BoxError, evaluator: BoxEvaluator) -> str:
    """Say what is wrong, in the measures that the pictures show."""
    if error.kind == MISSED:
        score = math.floor(100 * error.score) / 100  # so that it does not round up to the threshold that it missed
        detail = f"whose box scored only {score:.2f}" if error.score else "with no box of its own"
        return f"{evaluator.truth.names[error.label]}, {detail}"
    class_names = (*evaluator.classes, UNKNOWN)
    found = f"{class_names[int(evaluator.boxes.scores[error.box].argmax())]} scored {error.score:.2f}"
    if error.kind == GHOST:
        return f"{found}, where nothing is labelled"

    name = evaluator.truth.names[error.label]
    box = evaluator.boxes.boxes[error.box]
    label = evaluator.truth.boxes[error.label]
    if error.kind == DUPLICATE:
        return f"{found}, at a labelled {name} that has another box"
    if error.kind == WRONG_SIZE:
        return f"{found}, {box[3]:.1f} by {box[4]:.1f} m, at a labelled {name} of {label[3]:.1f} by {label[4]:.1f} m"
    if error.kind == MISPLACED:
        offset_m = np.hypot(*(box[:2] - label[:2]))
        turn_deg = abs((np.degrees(box[6] - label[6]) + 90) % 180 - 90)
        return f"{found}, {offset_m:.1f} m and {turn_deg:.0f}° off a labelled {name}"
    return f"{found}, on an object labelled {name}"


def _worst_distinct(errors: Sequence[BoxError], evaluator: BoxEvaluator, outcome: Outcome) -> Iterator[BoxError]:
    """Yield the errors of the lowest ranks, and skip any that may be the same object as an earlier one."""
    ranks = np.array([_rank(error) for error in errors])
    times_s = outcome.frames.time_s[[error.frame for error in errors]]
    positions_m = np.array([_box_of(error, evaluator)[:2] for error in errors])
    is_candidate = np.ones(len(errors), bool)
    for _ in range(max(MAX_SHOWN.values())):
        if not is_candidate.any():
            return
        worst = int(np.where(is_candidate, ranks, np.inf).argmin())
        yield errors[worst]
        gaps_s = np.abs(times_s - times_s[worst])
        distances_m = np.hypot(*(positions_m - positions_m[worst]).T)
        reach_m = SAME_OBJECT_M + MAX_RELATIVE_SPEED_MPS * gaps_s
        is_candidate &= (gaps_s >= SAME_OBJECT_S) | (distances_m > reach_m)


def _draw_mistake(error: BoxError, evaluator: BoxEvaluator, frame: Frame | None) -> dict[str, Any]:
    """Return the mistake's pictures as base64 JPEGs. The close-up is None if no camera shows it."""
    boxes = _boxes_to_draw(error, evaluator)
    if frame and frame.ground_from_frame is not None:
        boxes = _transformed(boxes, frame.ground_from_frame)
    centre = boxes[0].box[:2]
    nearby_boxes = [drawn for drawn in boxes if np.hypot(*(drawn.box[:2] - centre)) < 2 * VIEW_RANGE_M]

    points = NO_POINTS
    close_up = None
    if frame:
        points = _points_around(frame.points, centre)
        images = [image for image in frame.images.values() if image]
        close_up = draw_close_up(images, nearby_boxes)
    return {
        "above": base64_jpeg(draw_birds_eye_view(points, nearby_boxes, VIEW_RANGE_M, VIEW_SIZE, centre)),
        "camera": None if close_up is None else base64_jpeg(close_up),
    }


def _boxes_to_draw(error: BoxError, evaluator: BoxEvaluator) -> list[DrawnBox]:
    """Return the mistake, its label, and then its frame's confident detections and its labels."""
    detections = evaluator.found[error.frame]
    labels = evaluator.labels[error.frame]
    class_names = detections.labels().names
    total_scores = detections.scores.clip(0).sum(axis=1)  # a class for which a box has no score holds -inf
    confident = np.flatnonzero(total_scores >= SHOWN_SCORE)

    boxes = [DrawnBox(_box_of(error, evaluator), MISTAKE_RGB, is_bold=True)]
    if NONE not in (error.box, error.label):
        boxes.append(DrawnBox(evaluator.truth.boxes[error.label], LABEL_RGB, is_bold=True))
    boxes += [DrawnBox(detections.boxes[index], class_rgb(class_names[index])) for index in confident]
    boxes += [DrawnBox(box, LABEL_RGB) for box in labels.boxes]
    return boxes


def _transformed(boxes: list[DrawnBox], matrix: NDArray) -> list[DrawnBox]:
    moved_boxes = Labels(names=(), boxes=box_array(boxes)).moved(matrix).boxes
    return [drawn._replace(box=box) for drawn, box in zip(boxes, moved_boxes, strict=True)]


def _points_around(points: NDArray, centre: NDArray) -> NDArray:
    """Return those of (N, 3) points that lie in the square which the view shows around a (2,) centre."""
    x, y = centre.tolist()
    points = points[np.abs(points[:, 0] - x) < VIEW_RANGE_M]
    return points[np.abs(points[:, 1] - y) < VIEW_RANGE_M]
