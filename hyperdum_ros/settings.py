"""What a deployment may choose. The node's parameters, the flags and the manual's table derive from it."""

import os
from dataclasses import dataclass, field, fields
from typing import Any

from hyperdum_ros.errors import InputError

ENGINES = ("auto", "onnxruntime", "tensorrt", "torch")
CLASS_LAYERS = ("auto", "softmax", "temperature", "ml", "map")
MAX_DEFAULT_THREADS = 4  # the layers are small, and a vehicle's computer has other work


def _setting(default: Any, text: str, **more: Any) -> Any:
    return field(default=default, metadata={"help": text, **more})


@dataclass(frozen=True)
class Settings:
    lidar_topics: tuple[str, ...] = _setting((), "PointCloud2 topics, or none. Found if not given.")
    camera_topics: tuple[str, ...] = _setting((), "Image or CompressedImage topics, or none. Found if not given.")
    radar_topics: tuple[str, ...] = _setting((), "PointCloud2 or RadarScan topics, or none. Found if not given.")
    base_frame: str = _setting("base_link", "The frame of the detections, with z up. Without a base_link, the lidar's.")
    rig: str = _setting("", "A rig.yaml with mounts and lenses, for data that lacks them.")
    body_m: tuple[float, ...] = _setting(
        (), "The vehicle's outline in the base frame, whose returns are dropped: x min, x max, y min, y max."
    )
    model: str = _setting("", "A model folder. The shipped one if not given.")
    plugins: tuple[str, ...] = _setting((), "Python modules and TensorRT libraries that the model may load.")
    detect: bool = _setting(True, "If false, only the encoders and gates run, and only uncertainty is published.")
    engine: str = _setting("auto", f"One of {', '.join(ENGINES)}.", choices=ENGINES)
    threads: int = _setting(0, "CPU threads for the network. 0 takes the cores there are, up to 4.", limits=(0, 256))
    class_layer: str = _setting(
        "auto", f"One of {', '.join(CLASS_LAYERS)}. auto is the model's better of ml and map.", choices=CLASS_LAYERS
    )
    min_score: float = _setting(0.05, "Boxes whose scores sum to less are dropped.", limits=(0.0, 1.0), live=True)

    def __post_init__(self) -> None:
        for setting in fields(self):
            value, choices, limits = (
                getattr(self, setting.name),
                setting.metadata.get("choices"),
                setting.metadata.get("limits"),
            )
            if choices and value not in choices:
                raise InputError(f"{setting.name} is '{value}'; use one of {', '.join(choices)}.")
            if limits and not limits[0] <= value <= limits[1]:
                raise InputError(f"{setting.name} is {value}; it must be from {limits[0]} to {limits[1]}.")
        body = self.body_m
        if body and not (len(body) == 4 and body[0] < body[1] and body[2] < body[3]):
            raise InputError(f"body_m is {list(body)}; it must be four numbers: x min, x max, y min, y max.")

    @property
    def cpu_threads(self) -> int:
        return self.threads or min(usable_cores(), MAX_DEFAULT_THREADS)

    def as_flags(self) -> list[str]:
        """For a command line that means the same."""
        flags = []
        for setting in fields(self):
            flag, value = flag_of(setting.name), getattr(self, setting.name)
            if setting.type == tuple[str, ...]:
                flags += [f"{flag}={item}" for item in value]
            elif value is False:
                flags.append(flag.replace("--", "--no-"))
            elif value != setting.default:
                flags += [flag, *map(str, value)] if isinstance(value, tuple) else [f"{flag}={value}"]
        return flags


def usable_cores() -> int:
    return (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()) or 1


def flag_of(setting: str) -> str:
    """A list of names is given one flag at a time."""
    return "--" + setting.replace("_topics", "_topic").replace("plugins", "plugin").replace("_", "-")
