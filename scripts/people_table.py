"""Print how well a model tells people: the cyclists, the false people, and the lengths of the boxes of each class."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from drive_frames import read_frames, read_labels

from hyperdum_ros.class_names import class_of, is_person
from hyperdum_ros.frame import Frame, Labels
from hyperdum_ros.learning.training.examples import HELD_OUT_SHARE, NO_LABELS, make_example
from hyperdum_ros.learning.training.object_files import read_objects
from hyperdum_ros.learning.training.synthetic_objects import SyntheticObjects
from hyperdum_ros.messages.palette import SHOWN_SCORE
from hyperdum_ros.pipeline import Pipeline
from hyperdum_ros.research.markdown import as_text, table
from hyperdum_ros.settings import Settings
from hyperdum_ros.tasks.detection.layout import Layout
from hyperdum_ros.tasks.detection.matching import HIT_DISTANCE_M, SCORED_WITHIN_M

PASTE_REACH_M = 20

type LabelledFrames = list[tuple[Frame, Labels]]


def people_cells(pipeline: Pipeline, frames: LabelledFrames) -> list[str]:
    """Run the frames, and count what became of each person's label and of each confident box of a person."""
    pipeline.restart()
    classes = pipeline.config.classes
    called: Counter[tuple[int, str]] = Counter()  # by the label's class, and the name of the box nearest to it
    false_people = 0
    longest_pedestrian_m = 0.0
    for frame, labels in frames:
        people = [box for box in pipeline.process(frame).detections or [] if is_person(box.best[0])]
        places = np.reshape([box.center[:2] for box in people], (-1, 2))
        is_near_label = np.zeros(len(people), bool)
        for name, label in zip(labels.names, labels.boxes, strict=True):
            distances_m = np.hypot(*(places - label[:2]).T)
            if is_person(name) and distances_m.min(initial=np.inf) <= HIT_DISTANCE_M:
                is_near_label |= distances_m <= HIT_DISTANCE_M
                called[class_of(name, classes), people[distances_m.argmin()].best[0]] += 1
        scores = np.array([sum(score for name, score in box.scores.items() if is_person(name)) for box in people])
        false_people += np.sum((scores >= SHOWN_SCORE) & ~is_near_label & (np.hypot(*places.T) <= SCORED_WITHIN_M))
        lengths_m = [max(box.size[:2]) for box in people if box.best[0] == "pedestrian"]
        longest_pedestrian_m = max([longest_pedestrian_m, *lengths_m])

    cells = []
    for name in ("pedestrian", "cyclist"):
        found = sum(count for (label_class, _), count in called.items() if label_class == classes.index(name))
        cells.append(f"{called[classes.index(name), name]} of {found}" if found else "")
    return [*cells, str(false_people), f"{longest_pedestrian_m:.1f}"]


def with_held_out_objects(pipeline: Pipeline, frames: LabelledFrames, objects: Path) -> LabelledFrames:
    """Return the frames' scans alone, with the objects that training held out pasted in, and only those labelled.

    The network has never seen them, but its class layers were calibrated on them.
    """
    layout = Layout(classes=pipeline.config.classes)
    cutouts = read_objects([objects], layout, Settings())
    library = SyntheticObjects(layout, cutouts[-int(len(cutouts) * HELD_OUT_SHARE) :])
    rng = np.random.default_rng(0)
    pasted = []
    for frame, _ in frames:
        example = make_example("", frame, NO_LABELS, layout)
        example, placed = library.add_to(example, example.points[:, :2].mean(0), PASTE_REACH_M, rng)
        real = [one for one in placed if one.model.is_real]
        labels = Labels(tuple(str(one.model.label) for one in real), np.reshape([one.box for one in real], (-1, 7)))
        lidar_alone = replace(frame.without(frame.scans), images={}, radars={}, pose=None, intensities={})
        lidar_alone = lidar_alone.having({next(iter(frame.scans)): example.measured_points})
        pasted.append((lidar_alone, labels.moved(frame.frame_from_ground)))
    return pasted


def main(
    bags: list[Path],
    objects: Annotated[Path | None, typer.Option(help="The object database that the model was trained with.")] = None,
    model: Annotated[str, typer.Option(help="A model folder. The shipped model if not given.")] = "",
) -> None:
    """Print a Markdown table with a row for each bag, and one for the held-out objects in all the bags' scans."""
    pipeline = Pipeline(Settings(model=model))
    rows = []
    pasted: LabelledFrames = []
    for bag in bags:
        labels = read_labels(bag)
        frames = [(frame, labels[frame.stamp_ns]) for frame in read_frames(bag, pipeline.config.needs)]
        rows.append([as_text(bag.name), *people_cells(pipeline, frames)])
        if objects:
            pasted += with_held_out_objects(pipeline, frames, objects)
    if pasted:
        rows.append(["Held-out objects, pasted in", *people_cells(pipeline, pasted)[:2], "", ""])
    columns = ["Pedestrians called so", "Cyclists called so", "False people", "Longest pedestrian, m"]
    print(table(["", *columns], rows))


if __name__ == "__main__":
    typer.run(main)
