"""What a deployment may choose. The node's parameters, the command line's flags and the manual's table derive from it."""

from dataclasses import dataclass, field, fields
from typing import Any

from hyperdum_ros.errors import InputError

ENGINES = ("auto", "onnxruntime", "tensorrt", "torch")


def _setting(default: Any, text: str, **more: Any) -> Any:
    return field(default=default, metadata={"help": text, **more})


@dataclass(frozen=True)
class Settings:
    lidar_topics: tuple[str, ...] = _setting((), "PointCloud2 topics, or none. Found if not given.")
    camera_topics: tuple[str, ...] = _setting((), "Image or CompressedImage topics, or none. Found if not given.")
    base_frame: str = _setting("base_link", "The frame of the detections: x ahead, z up, on the road.")
    model: str = _setting("", "A model folder. The shipped one if not given.")
    engine: str = _setting("auto", f"One of {', '.join(ENGINES)}.", choices=ENGINES)
    threads: int = _setting(0, "CPU threads for the network. 0 takes the cores there are, up to 4.", limits=(0, 256))
    min_score: float = _setting(0.05, "Boxes whose scores sum to less are dropped.", limits=(0.0, 1.0), live=True)

    def __post_init__(self) -> None:
        for setting in fields(self):
            value, choices, limits = getattr(self, setting.name), setting.metadata.get("choices"), setting.metadata.get("limits")
            if choices and value not in choices:
                raise InputError(f"{setting.name} is '{value}'; use one of {', '.join(choices)}.")
            if limits and not limits[0] <= value <= limits[1]:
                raise InputError(f"{setting.name} is {value}; it must be from {limits[0]} to {limits[1]}.")
