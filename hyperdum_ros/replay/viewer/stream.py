"""Streaming a drive's results and its sensors' data to Rerun's viewer, or into a file for it."""

import os
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain, dropwhile, takewhile
from pathlib import Path

import rerun as rr
from rerun.blueprint import Blueprint

from hyperdum_ros.data.bags.bag import WHOLE, Bag, Span
from hyperdum_ros.data.drives import open_bag
from hyperdum_ros.errors import InputError
from hyperdum_ros.messages.names import sensor_names
from hyperdum_ros.replay.frame_reader import FrameReader
from hyperdum_ros.replay.job import Job
from hyperdum_ros.replay.records import FRAMES
from hyperdum_ros.replay.source import LabelledFrames, job_of
from hyperdum_ros.replay.stored_frames import StoredFrames, open_output_bag, read_records
from hyperdum_ros.replay.summaries import JsonDict
from hyperdum_ros.replay.viewer.frame_log import FrameLog
from hyperdum_ros.replay.viewer.layout import layout
from hyperdum_ros.replay.viewer.results import check_sensors, find_drive, find_rig_file, open_results, reading_results
from hyperdum_ros.replay.workers import progress
from hyperdum_ros.staging import staged
from hyperdum_ros.tasks.task import DEFAULT_RANGE_M

APPLICATION = "hyperdum"
SAVE_ADVICE = "Give --save FILE.rrd, and open that with `rerun FILE.rrd`."
MIN_IMAGE_WIDTH = 1000  # at which images are decoded
MAX_LOST_SHARE = 0.5  # of the frames. A bag that lacks more is another, of which some stamps happen to agree.
FLUSH_FRAMES = 20  # after so many, wait for the viewer or the disk, so that no backlog grows


@dataclass
class Shown:
    """What was sent to the viewer."""

    frames: int = 0
    warnings: list[str] = field(default_factory=list)


def view(results: Path, save: Path | None = None, span: Span = WHOLE, drive: Path | None = None) -> Shown:
    """Show a span of one drive's results in Rerun, or save it as a file. `drive` is its path, if it has moved."""
    folder, summary = open_results(results)
    shown = Shown()
    with reading_results(folder):
        source = summary.get("source", {})
        job = _job_of(folder, summary, drive)
        records = _records_within(folder, summary, span)
        first_record = next(records)
        names = sensor_names(summary["sensors"])
        cameras = [topic for topic, sensor in summary["sensors"].items() if sensor["kind"] == "camera"]
        has_heat = any("patches" in health for health in first_record["sensors"].values())
        expected_frames = round(summary["frames"] * min(span.duration_s / (summary["duration_s"] or 1), 1))
        if summary["injected"] and not source:
            shown.warnings.append("These results do not record their faults, so the sensors' data is shown without.")

    with ExitStack() as stack:
        bag = stack.enter_context(open_bag(job.path))
        check_sensors(bag, summary)
        reader = FrameReader(bag, job, MIN_IMAGE_WIDTH, tuple(source.get("modalities", ())))
        stored = StoredFrames(reader, stack.enter_context(open_output_bag(folder)))
        labels = _labels(bag, job, summary, shown.warnings)
        recording = stack.enter_context(_recording(summary["bag"], save, layout(cameras, names, has_heat)))
        log = FrameLog(recording, names, source.get("range_m", DEFAULT_RANGE_M))

        usable_count = 0
        lost_count = 0
        for record in stack.enter_context(progress(chain([first_record], records), bag.name, expected_frames)):
            with reading_results(folder):
                replayed = stored.read(record)
            log.add(replayed, labels.at(record["stamp_ns"]) if labels else None)
            shown.frames += 1
            if record["usable"]:
                usable_count += 1
                lost_count += replayed.is_gap
            if shown.frames % FLUSH_FRAMES == 0:
                _flush(recording, save)
        if lost_count > MAX_LOST_SHARE * usable_count:
            raise InputError(
                f"{job.path} lacks {lost_count} of {usable_count} frames of these results. "
                "Give the bag that was replayed, by --bag."
            )
    if lost_count:
        shown.warnings.append(f"{lost_count} frames were not found in {job.path}, and show no sensor's data.")
    return shown


def _records_within(folder: Path, summary: JsonDict, span: Span) -> Iterator[JsonDict]:
    """Yield the lines of frames.jsonl in a span, and raise an InputError if there is none."""
    stop_s = span.start_s + span.duration_s
    from_start = dropwhile(lambda record: record["time_s"] < span.start_s, _all_records(folder, summary))
    within = takewhile(lambda record: record["time_s"] < stop_s, from_start)
    first = next(within, None)
    if first is None:
        end_s = summary["from_s"] + summary["duration_s"]
        raise InputError(
            f"The results have frames from {summary['from_s']:.1f} to {end_s:.1f} s into the bag, and none in the "
            "time that was asked for. Give another --start or --duration."
        )
    yield first
    yield from within


def _all_records(folder: Path, summary: JsonDict) -> Iterator[JsonDict]:
    """Yield the lines of frames.jsonl, and raise an InputError where they are damaged or end too soon."""
    count = 0
    with reading_results(folder):
        for record in read_records(folder):
            count += 1
            yield record | {"time_s": float(record["time_s"])}
    if count < summary["frames"]:
        raise InputError(f"{folder / FRAMES} ends after {count} of {summary['frames']} frames. Replay the bag again.")


def _job_of(folder: Path, summary: JsonDict, drive: Path | None) -> Job:
    """Return a job that reads the drive as the replay did, wherever the drive and its rig file now are."""
    job = job_of(summary.get("source", {}), drive or find_drive(folder, summary), folder)
    if "source" in summary:
        return replace(job, settings=replace(job.settings, rig=find_rig_file(folder, job.settings.rig)))

    # Early results did not record their settings, but they name their sensors and their frame.
    topics: JsonDict = {}
    for kind in ("lidar", "camera", "radar"):
        of_kind = tuple(topic for topic, sensor in summary["sensors"].items() if sensor["kind"] == kind)
        topics[f"{kind}_topics"] = of_kind or ("none",)
    return replace(job, settings=replace(job.settings, base_frame=summary["frame_id"], **topics))


def _labels(bag: Bag, job: Job, summary: JsonDict, warnings: list[str]) -> LabelledFrames | None:
    """Return the labels that were scored. For results that were not, return any that are plainly the drive's."""
    named = summary.get("source", {}).get("labels")
    was_scored = "mistakes" in summary
    try:
        return LabelledFrames(bag, job, named, summary["frame_id"], is_required=was_scored)
    except InputError as error:
        warnings.append(f"The labels are not shown. {error}")
        return None


@contextmanager
def _recording(name: str, save: Path | None, blueprint: Blueprint) -> Iterator[rr.RecordingStream]:
    """Yield a recording that goes to the viewer, or to a file that appears only once it is complete."""
    recording = rr.RecordingStream(APPLICATION)
    with ExitStack() as stack:
        if save:
            recording.save(stack.enter_context(staged(save.parent)) / save.name)
        elif sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
            raise InputError(f"There is no screen here. {SAVE_ADVICE}")
        else:
            _start_viewer(recording)
        stack.callback(recording.disconnect)
        recording.send_recording_name(name)
        recording.send_blueprint(blueprint)
        yield recording
        _flush(recording, save)


def _start_viewer(recording: rr.RecordingStream) -> None:
    """Start the viewer that was installed beside this package, which is on PATH only in an active environment."""
    executable = shutil.which("rerun", path=sysconfig.get_path("scripts"))
    try:
        rr.spawn(recording=recording, executable_path=executable, hide_welcome_screen=True)
    except RuntimeError as error:
        raise InputError(f"Rerun's viewer did not start. {SAVE_ADVICE} Rerun says: {error}") from error


def _flush(recording: rr.RecordingStream, save: Path | None) -> None:
    """Wait until the viewer or the file has all that was logged."""
    try:
        recording.flush()
    except RuntimeError as error:
        if save:
            raise InputError(f"{save} cannot be written: {error}") from error
        raise InputError(f"Rerun's viewer was closed, or could not open its window. {SAVE_ADVICE}") from error
