"""A bag through the pipeline, into a folder of results."""

import json
from pathlib import Path
from typing import Any

from tqdm import tqdm

from hyperdum_ros.data.bag_writer import bag_writer
from hyperdum_ros.data.drives import open_bag
from hyperdum_ros.data.recording import Recording
from hyperdum_ros.errors import InputError
from hyperdum_ros.evaluation.history import History
from hyperdum_ros.frame import Result
from hyperdum_ros.outputs import ALL_CAMERAS, NODE_NAME, outputs
from hyperdum_ros.pipeline import Pipeline
from hyperdum_ros.settings import Settings
from hyperdum_ros.staging import check_replaceable, staged

FORMAT, SIGNATURE = 1, "hyperdum_replay_format"
FRAMES, SUMMARY, REPORT, BAG = "frames.jsonl", "summary.json", "report.html", "detections"


def replay(path: Path, out: Path, settings: Settings) -> dict[str, Any]:
    """Returns the summary."""
    check_replaceable(out, (FRAMES, SUMMARY, REPORT, BAG), SUMMARY, SIGNATURE)
    with open_bag(path) as bag:
        pipeline = Pipeline(settings)
        layout = pipeline.model.card.layout
        recording = Recording(bag, pipeline.settings, layout.strip_width)
        history = History(recording.expected_frames, len(recording.rig.cameras), layout.range_m)
        pipeline.warm_up(*map(len, recording.rig.roles))
        with staged(out) as folder:
            _detect(recording, pipeline, history, folder)
            if not history.usable_frames:
                raise InputError(f"No usable sensor in {path}. {' '.join(recording.problems())}")
            notes = [*recording.intake.notes(), *recording.problems(), *history.warnings()]
            summary = {
                SIGNATURE: FORMAT,
                "bag": path.resolve().name,
                "model": pipeline.model.folder.resolve().name,
                "engine": pipeline.engine.name,
                "warnings": [*filter(None, [pipeline.warning]), *notes],
                **history.summary(),
            }
            (folder / SUMMARY).write_text(json.dumps(summary, indent=2) + "\n")
            from hyperdum_ros.evaluation.report import write_report  # matplotlib is slow to import

            write_report(folder / REPORT, summary, history)
    return summary


def _detect(recording: Recording, pipeline: Pipeline, history: History, folder: Path) -> None:
    moments = tqdm(
        recording, recording.bag.path.name, recording.expected_frames, unit="frame", delay=0.3, mininterval=0.5
    )
    second = None
    with moments, (folder / FRAMES).open("w", buffering=1) as lines, bag_writer(folder / BAG) as write:
        for moment in moments:
            frame, result = pipeline.process_messages(recording.intake, moment)
            lines.write(json.dumps(frame_record(result), allow_nan=False) + "\n")
            # The scans are in the input bag, and an image for every frame would outgrow it.
            new_second, second = result.stamp_ns // 10**9 != second, result.stamp_ns // 10**9
            for topic, kind, message in outputs(frame, result, pipeline.model.card.layout):
                if message and topic not in ("points", ALL_CAMERAS) and (kind != "sensor_msgs/Image" or new_second):
                    write(f"/{NODE_NAME}/{topic}", message(), result.stamp_ns)
            history.add(frame, result)


def frame_record(result: Result) -> dict[str, Any]:
    """A line of frames.jsonl. `usable` tells an empty road from a frame in which no sensor could look."""
    return {
        "stamp_ns": result.stamp_ns,
        "frame_id": result.frame_id,
        "usable": result.detections is not None,
        "latency_ms": _rounded(result.latency_ms),
        "detections": [
            _rounded({key: value for key, value in vars(detection).items() if value is not None})
            for detection in result.detections or []
        ],
        "sensors": {
            topic: _rounded({key: value for key, value in vars(h).items() if key != "patches"})
            for topic, h in result.sensors.items()
        },
    }


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [_rounded(item) for item in value]
    return round(value, 5) if isinstance(value, float) else value
