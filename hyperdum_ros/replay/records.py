"""Writing each frame's result as a line of JSON and as messages in the output bag."""

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from hyperdum_ros.data.bags.writer import bag_writer
from hyperdum_ros.data.results import BAG
from hyperdum_ros.frame import DIGITS, Result, SensorHealth
from hyperdum_ros.messages.typestore import Packed, serialised
from hyperdum_ros.outputs.scene import scene_record
from hyperdum_ros.outputs.topics import ALL_CAMERAS, NODE_NAME, POINTS, topics_of
from hyperdum_ros.replay.run import ReplayedFrame
from hyperdum_ros.tasks.task import Output, Topic

FRAMES = "frames.jsonl"
PATCH_DIGITS = 2
PREVIEW_STRIDE = 10  # in frames: with a heat map for each, the output bag would outgrow the input bag
UNRECORDED_TOPICS = (POINTS, ALL_CAMERAS)  # the input bag has the scans, and each camera has its own heat map


def write_frames(
    frames: Iterable[ReplayedFrame], folder: Path, output: Output, range_m: float
) -> Generator[ReplayedFrame]:
    """Write each frame's result to frames.jsonl and to the output bag, and then yield the frame.

    A second thread compresses and writes a frame's messages, while this one makes its line and its pictures.
    """
    with (
        (folder / FRAMES).open("wb") as lines,
        bag_writer(folder / BAG, compressed=True) as write,
        ThreadPoolExecutor(1, "bag") as writer,
    ):
        for index, replayed in enumerate(frames):
            result = replayed.result
            messages = {
                topic.name: _packed(topic.make())
                for topic in topics_of(replayed.frame, result, output, range_m)
                if topic.make and _is_recorded(topic, index)
            }
            writing = writer.submit(_write_messages, write, messages, result.stamp_ns)
            record = frame_record(result, output)
            record["time_s"] = round(replayed.time_s, DIGITS)
            lines.write(to_json(record) + b"\n")
            lines.flush()
            yield replayed
            writing.result()  # so that it never slows the next frame down


def _packed(message: Any) -> Packed:
    return Packed(message.__msgtype__, serialised(message))


def _write_messages(write: Callable[[str, Any, int], None], messages: dict[str, Packed], stamp_ns: int) -> None:
    for name, message in messages.items():
        write(f"/{NODE_NAME}/{name}", message, stamp_ns)


def frame_record(result: Result, output: Output) -> dict[str, Any]:
    """Return a line of frames.jsonl. Its `usable` tells an empty road from a frame in which no sensor could look."""
    return {
        "stamp_ns": result.stamp_ns,
        "frame_id": result.frame_id,
        "usable": result.usable,
        "latency_ms": {stage: round(latency_ms, 3) for stage, latency_ms in result.latency_ms.items()},
        "detections": None if result.usable else [],  # a detector's own keys replace this
        **output.record(result),
        **(scene_record(result.scene) if result.scene else {}),
        "sensors": {topic: _health_record(health) for topic, health in result.sensors.items()},
    }


def _health_record(health: SensorHealth) -> dict[str, Any]:
    return {
        "uncertainty": round(health.uncertainty, DIGITS),
        "weight": round(health.weight, DIGITS),
        "state": health.state,
        "context": health.context,
        "fault": health.fault,
        "cause": health.cause,
        "patches": None if health.patches is None else health.patches.astype(float).round(PATCH_DIGITS).tolist(),
        **({"over_image": True} if health.over_image else {}),
    }


def _is_recorded(topic: Topic, frame_index: int) -> bool:
    if topic.name in UNRECORDED_TOPICS:
        return False
    return not topic.is_preview or frame_index % PREVIEW_STRIDE == 0
