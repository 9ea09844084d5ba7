"""What a deployment may choose. The node's parameters, the flags and the manual's table derive from it."""

import os
from dataclasses import Field, dataclass, field, fields
from typing import Any

from hyperdum_ros.errors import InputError

ENGINES = ("auto", "onnxruntime", "tensorrt", "torch")
CLASS_LAYERS = ("auto", "softmax", "temperature", "ml", "map")
DESKEW_MODES = ("auto", "always", "never")  # not on and off, which YAML reads as booleans
MAX_DEFAULT_THREADS = 4  # the layers are small, and a vehicle's computer has other work


def _setting(
    default: Any,
    help_text: str,
    choices: tuple[str, ...] = (),
    limits: tuple[float, float] | None = None,
    live: bool = False,
) -> Any:
    """Declare a field of `Settings`. A `live` one may change while the node runs."""
    return field(default=default, metadata={"help": help_text, "choices": choices, "limits": limits, "live": live})


@dataclass(frozen=True)
class Settings:
    """The choices of one deployment: its sensors, its model and how the model runs.

    Each field is also a ROS parameter and a command-line flag. All are optional.

    Args:
        lidar_topics, camera_topics, radar_topics: Tuples of topic names. An empty tuple means that the topics are
            discovered, and `("none",)` turns that kind of sensor off.
        base_frame: The frame of the detections.
        rig: The path of a rig file.
        body_m: The vehicle's outline as (x min, x max, y min, y max), in metres in the base frame.
        clearance_m: The height above the road that the vehicle needs, or 0 to take it from the lidars' mounts.
        deskew: One of `DESKEW_MODES`.
        model: The path of a model folder.
        plugins: The Python modules and TensorRT libraries that the model may load.
        detect: Whether to run the whole network, or only to monitor the sensors.
        engine: One of `ENGINES`.
        threads: The number of CPU threads, or 0 to choose it from the cores.
        class_layer: One of `CLASS_LAYERS`.
        min_score: The lowest sum of class scores with which a box is kept.
        min_object_score: The same for the messages of Autoware and derived_object_msgs.
        warn_uncertainty: The uncertainty above which a sensor becomes `degraded`, and WARN in diagnostics.
        error_uncertainty: The uncertainty from which a `degraded` sensor is ERROR in diagnostics.

    Raises:
        InputError: A value is not among its choices or within its limits.

    Example:
        settings = Settings(camera_topics=("none",), engine="onnxruntime", min_score=0.3)
        pipeline = Pipeline(settings)
    """

    lidar_topics: tuple[str, ...] = _setting((), "PointCloud2 topics, or none. Discovered if not given.")
    camera_topics: tuple[str, ...] = _setting((), "Image or CompressedImage topics, or none. Discovered if not given.")
    radar_topics: tuple[str, ...] = _setting((), "PointCloud2 or RadarScan topics, or none. Discovered if not given.")
    base_frame: str = _setting(
        "base_link", "The frame of the detections, with z up. If there is no base_link, the lidar's frame is used."
    )
    rig: str = _setting("", "A rig.yaml with sensor poses and camera intrinsics, for data that lacks them.")
    body_m: tuple[float, ...] = _setting(
        (), "The vehicle's outline in the base frame: x min, x max, y min, y max. Points inside it are dropped."
    )
    clearance_m: float = _setting(
        0.0,
        "The height that the vehicle needs. Higher things are no obstacles. "
        "0 means 2.5 m, or 0.5 m above the highest lidar if that is more.",
        limits=(0.0, 10.0),
    )
    deskew: str = _setting(
        "auto",
        "Whether to correct scans with per-point times for the vehicle's motion: auto, always or never. "
        "auto skips those that look corrected already.",
        choices=DESKEW_MODES,
    )
    model: str = _setting("", "A model folder. The shipped model is used if not given.")
    plugins: tuple[str, ...] = _setting((), "Python modules and TensorRT libraries that the model may load.")
    detect: bool = _setting(True, "If false, only the encoders and gates run, and no boxes are published.")
    engine: str = _setting("auto", f"The inference engine: one of {', '.join(ENGINES)}.", choices=ENGINES)
    threads: int = _setting(
        0, "CPU threads for decoding, the network and the scene. 0 means one for each core, up to 4.", limits=(0, 256)
    )
    class_layer: str = _setting(
        "auto",
        f"How logits become class probabilities: one of {', '.join(CLASS_LAYERS)}. "
        "auto takes ml or map, whichever suits the model better.",
        choices=CLASS_LAYERS,
    )
    min_score: float = _setting(
        0.05, "A box is dropped if its class scores sum to less than this.", limits=(0.0, 1.0), live=True
    )
    # Where Autoware's own detector stops. Its tracker confirms a well-placed box at the second hit, however improbable.
    min_object_score: float = _setting(
        0.35, "The same for the node's objects, tracked_objects and object_array.", limits=(0.0, 1.0)
    )
    warn_uncertainty: float = _setting(
        0.5,
        "A sensor is degraded, and WARN, while its uncertainty stays above this. A named fault always is.",
        limits=(0.05, 0.95),
    )
    error_uncertainty: float = _setting(
        1.0, "A degraded sensor is ERROR from this uncertainty on. A blinded one always is.", limits=(0.0, 1.0)
    )

    def __post_init__(self) -> None:
        for setting in fields(self):
            _check_value(setting, getattr(self, setting.name))
        if self.body_m and not _is_rectangle(self.body_m):
            raise InputError(f"body_m is {list(self.body_m)}; it must be four numbers: x min, x max, y min, y max.")

    @property
    def cpu_threads(self) -> int:
        """The number of threads to use, also when `threads` is 0."""
        return self.threads or min(usable_cores(), MAX_DEFAULT_THREADS)

    def as_flags(self) -> list[str]:
        """Return the command-line flags that give these settings."""
        flags = []
        for setting in fields(self):
            value = getattr(self, setting.name)
            if value == setting.default:
                continue
            flag = flag_of(setting.name)
            if setting.type == tuple[str, ...]:
                flags += [f"{flag}={item}" for item in value]
            elif isinstance(value, tuple):
                flags += [flag, *map(str, value)]
            elif value is False:
                flags.append(flag.replace("--", "--no-"))
            else:
                flags.append(f"{flag}={value}")
        return flags


def _check_value(setting: Field[Any], value: Any) -> None:
    choices = setting.metadata["choices"]
    if choices and value not in choices:
        raise InputError(f"{setting.name} is '{value}'; use one of {', '.join(choices)}.")
    if setting.metadata["limits"]:
        low, high = setting.metadata["limits"]
        if not low <= value <= high:
            raise InputError(f"{setting.name} is {value}; it must be from {low} to {high}.")


def _is_rectangle(bounds: tuple[float, ...]) -> bool:
    if len(bounds) != 4:
        return False
    x_min, x_max, y_min, y_max = bounds
    return x_min < x_max and y_min < y_max


def usable_cores() -> int:
    """Return the number of cores on which this process may run."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0)) or 1
    return os.cpu_count() or 1


def flag_of(setting: str) -> str:
    """Return a setting's command-line flag. That of a list is singular, since it is repeated for each item."""
    singular = setting.replace("_topics", "_topic").replace("plugins", "plugin")
    return "--" + singular.replace("_", "-")
