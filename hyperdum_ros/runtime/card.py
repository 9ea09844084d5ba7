"""A model's card: what it is, and the graphs and gates that an engine runs."""

import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import yaml

from hyperdum_ros.detection.layout import Layout
from hyperdum_ros.detection.sizes import Widths
from hyperdum_ros.errors import InputError
from hyperdum_ros.hdc.spec import GateSpec
from hyperdum_ros.probability.classes import ClassLayer
from hyperdum_ros.yaml_files import read_yaml, validated

FORMAT = 1
CARD, SIGNATURE = "card.yaml", "hyperdum_format"


@dataclass(frozen=True)
class Step:
    """The graph NAME.onnx. A gate takes features and perhaps symptoms, and gives them weighted, with a reading."""

    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    gate: GateSpec | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w+", self.name):
            raise ValueError(f"a step's name may hold only letters, digits and _, not '{self.name}'")


@dataclass(frozen=True)
class Card:
    hyperdum_format: int
    layout: Layout
    widths: Widths
    steps: tuple[Step, ...]
    outputs: tuple[str, ...]
    prototypes: dict[str, tuple[tuple[str, str, int], ...]]  # by gate: the context, sensor and variant of each
    class_layer: ClassLayer
    about: dict[str, Any] = field(default_factory=dict)  # for people: licence, data, command

    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012

    def write(self, folder: Path) -> None:
        text = yaml.safe_dump(asdict(self), sort_keys=False, default_flow_style=None, width=118, allow_unicode=True)
        (folder / CARD).write_text(text, encoding="utf-8")


def read_card(folder: Path) -> Card:
    path = folder / CARD
    if not path.is_file():
        raise InputError(f"{folder} is no model folder: it has no {CARD}.")
    content = read_yaml(path)
    version = content.get(SIGNATURE) if isinstance(content, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise InputError(f"{path} has format {version}, and this release reads {FORMAT}. Upgrade hyperdum_ros.")
    return validated(Card, content, path)
