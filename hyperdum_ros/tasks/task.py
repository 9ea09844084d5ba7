"""The interface between the pipeline and a model's task.

A task has three parts. Its `TaskConfig` holds its keys of the card, and all that follows from them. Its `Task` turns
frames into the network's inputs, and the network's outputs into a result. Its `Output` says how results are published,
recorded and scored.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy.typing import NDArray

from hyperdum_ros.frame import Frame, GateOutput, Result, SensorHealth
from hyperdum_ros.runtime.card import Card
from hyperdum_ros.runtime.engine import Inputs, Reduction
from hyperdum_ros.runtime.model import Model
from hyperdum_ros.runtime.shapes import Shapes
from hyperdum_ros.sensors.needs import SensorNeeds
from hyperdum_ros.sensors.rig import only_kinds
from hyperdum_ros.settings import Settings

if TYPE_CHECKING:
    from torch import nn

DEFAULT_RANGE_M = 51.2


class Topic(NamedTuple):
    name: str  # under the node's name
    message_type: str
    make: Callable[[], Any] | None  # makes the message; None if this result has none
    is_preview: bool = False  # a picture for people, of which a replay's bag keeps only some


class Output:
    """How a task's results leave the pipeline. This base class adds nothing to the uncertainties, as for a monitor."""

    name = "uncertainty"  # stored as a replay's `product`
    evaluation: str | None = None  # module:class of the `Evaluation` that scores it
    has_boxes = False  # whether the report counts the boxes of `Result.detections`
    picture_caption = "From above. Ahead is up, and the rings are 10 m apart."  # change it along with `picture`
    picture_width: int | None = None  # in pixels, beyond which the report does not stretch the picture

    def topics(self, frame: Frame, result: Result, header: Any) -> Iterator[Topic]:
        """Yield the task's own topics, the most urgent first."""
        yield from ()

    def record(self, result: Result) -> dict[str, Any]:
        """Return the task's own keys of a line of frames.jsonl."""
        return {}

    def picture(self, frame: Frame, result: Result) -> NDArray | None:
        """Return a BGR picture for the report, in place of the view from above."""
        return None


class GateSlot(NamedTuple):
    """Where a sensor's reading is among the outputs."""

    topic: str
    gate: str
    row: int  # of that gate's reading and fault features


class TaskConfig(ABC):
    """A task's keys of the card. A subclass is a frozen dataclass, whose fields are those keys."""

    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012

    @classmethod
    @abstractmethod
    def claims(cls, keys: Mapping[str, Any]) -> bool:
        """Tell from a card's keys, which are not yet validated, whether the card is of this task."""

    @property
    @abstractmethod
    def classes(self) -> tuple[str, ...]: ...

    @property
    @abstractmethod
    def sensor_kinds(self) -> Collection[str]:
        """The kinds of sensor that the model can use."""

    @property
    @abstractmethod
    def needs(self) -> SensorNeeds: ...

    @property
    @abstractmethod
    def output(self) -> Output: ...

    @abstractmethod
    def start(self, model: Model[Any], settings: Settings) -> "Task[Any]":
        """Return a new task for one drive."""

    @property
    def range_m(self) -> float:
        """How far heat maps and pictures from above reach."""
        return DEFAULT_RANGE_M

    @property
    def usual_returns_shape(self) -> tuple[int | None, ...]:
        """The shape in which a fit stores each lidar's usual returns. None stands for any size."""
        return (None,)

    @property
    def half(self) -> bool:
        return True

    @property
    def tensorrt_plugins(self) -> tuple[str, ...]:
        return ()

    def torch_modules(self) -> "Mapping[str, nn.Module]":
        return {}

    def adapt_settings(self, settings: Settings) -> Settings:
        """Return the settings with unused sensor kinds turned off, and refuse those that this task cannot follow."""
        return only_kinds(settings, self.sensor_kinds)

    def find_problem(self, card: Card[Any]) -> str | None:
        """Return what is wrong with the card's steps and outputs for this task, if anything is."""
        return None

    def upgrade_calibration(self, arrays: dict[str, NDArray]) -> dict[str, NDArray]:
        """Return the arrays of a calibration file, which an earlier version may have written, in today's shapes."""
        return arrays

    def array_shapes(self) -> Shapes:
        """Return the shape of each array that the model's calibration file must hold."""
        return {}


class Task[Config: TaskConfig](ABC):
    """One drive's work before and after the network. It may remember earlier frames."""

    def __init__(self, model: Model[Config], settings: Settings) -> None:
        self.config = model.card.config
        self.min_score = settings.min_score  # the node changes it while it runs
        self._gates = {step.name: step for step in model.card.gates}

    @abstractmethod
    def inputs(self, frame: Frame) -> Inputs:
        """Return the network's inputs, by tensor name."""

    def reductions(self) -> Mapping[str, Reduction]:
        """Return, by an output's name, what shrinks it on a device. `decode` must take it both whole and reduced."""
        return {}

    @abstractmethod
    def gate_slots(self, frame: Frame) -> Iterator[GateSlot]:
        """Yield where each sensor that gave data has its readings."""

    @abstractmethod
    def decode(self, frame: Frame, outputs: Mapping[str, NDArray], result: Result) -> Result:
        """Return the result, which holds the sensors' health already, with the task's prediction added."""

    def gate_outputs(self, frame: Frame, outputs: Mapping[str, NDArray]) -> list[GateOutput]:
        """Pick each sensor's rows out of the gates' outputs."""
        found = []
        for slot in self.gate_slots(frame):
            if step := self._gates.get(slot.gate):
                gate_output = GateOutput(slot.topic, slot.gate, outputs[step.reading][slot.row])
                if step.fault_features in outputs:
                    gate_output = replace(gate_output, fault_features=outputs[step.fault_features][slot.row])
                found.append(gate_output)
        return found

    def locate(self, frame: Frame, sensors: dict[str, SensorHealth]) -> dict[str, SensorHealth]:
        """Return the sensors with their patches as heat maps take them: a cloud's by sector, a camera's in rows."""
        return sensors

    def remember(self, nominal: Collection[str]) -> None:  # noqa: B027
        """Learn from the latest frame, given the topics of the sensors that have long been nominal."""


def missing_output(card: Card[Any], needed: Collection[str]) -> str | None:
    """Say which of those tensors, or of the gates' readings, is not among the card's outputs."""
    for name in (*needed, *(step.reading for step in card.gates)):
        if name not in card.outputs:
            return f"outputs lacks {name}"
    return None


def output_of(config: TaskConfig, settings: Settings) -> Output:
    """Return the task's output, or a monitor's if detection is turned off."""
    return config.output if settings.detect else Output()
