"""The model folder: a card, ONNX graphs and safetensors. Nothing in it is code."""

from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from hyperdum_ros.detection.scoring import Scorer
from hyperdum_ros.errors import InputError
from hyperdum_ros.hdc.prototypes import Profile
from hyperdum_ros.probability.layers import LogitDensities
from hyperdum_ros.runtime.card import Card, Step, read_card

WEIGHTS, PROFILES, CALIBRATION = "weights.safetensors", "profiles.safetensors", "calibration.safetensors"


@dataclass(frozen=True)
class Model:
    folder: Path
    card: Card
    profiles: dict[str, Profile]  # by gate
    grams: dict[str, NDArray]  # by gate: its projection's, which turns a profile into tables
    scorer: Scorer

    def graph(self, step: Step) -> bytes:
        return (self.folder / f"{step.name}.onnx").read_bytes()

    def gate_inputs(self, step: Step) -> tuple[NDArray, NDArray, NDArray]:
        return self.profiles[step.name].gate_inputs(self.grams[step.name])

    def write(self) -> None:
        """All but the network's weights and graphs."""
        self.card.write(self.folder)
        profiles = {
            f"{gate}.{key}": value for gate, profile in self.profiles.items() for key, value in asdict(profile).items()
        }
        write_arrays(self.folder / PROFILES, profiles | {f"{gate}.gram": gram for gate, gram in self.grams.items()})
        maps = {"class_map": self.scorer.class_map, "objectness": self.scorer.objectness}
        write_arrays(self.folder / CALIBRATION, asdict(self.scorer.densities) | maps)


def write_arrays(path: Path, arrays: dict[str, NDArray]) -> None:
    path.write_bytes(save({name: np.array(array, order="C") for name, array in arrays.items()}))


def load_model(folder: Path, card: Card | None = None) -> Model:
    card = card or read_card(folder)
    gates = [step.name for step in card.steps if step.gate]
    try:
        profiles, calibration = load_file(folder / PROFILES), load_file(folder / CALIBRATION)
        densities = _gather(LogitDensities, calibration, "")
        return Model(
            folder,
            card,
            {gate: _gather(Profile, profiles, f"{gate}.") for gate in gates},
            {gate: profiles[f"{gate}.gram"] for gate in gates},
            Scorer(card.class_layer, card.smoothing, densities, calibration["class_map"], calibration["objectness"]),
        )
    except (OSError, SafetensorError, KeyError) as error:
        raise InputError(f"The model in {folder} is damaged or incomplete: {error}") from error


def _gather(kind: Any, arrays: dict[str, NDArray], prefix: str) -> Any:
    return kind(*(arrays[prefix + part.name] for part in fields(kind)))


def open_model(name: str = "") -> Model:
    """The model in a folder, or with no name the shipped one."""
    return load_model(Path(name).expanduser() if name else shared_folder() / "models" / "default")


def shared_folder() -> Path:
    """Where models/ and config/ lie: beside the package in a checkout, and under share/ after pip or colcon."""
    package = Path(__file__).resolve().parents[1]
    for root in (package.parent, *(prefix / "share" / package.name for prefix in package.parents)):
        if (root / "models" / "default").is_dir():
            return root
    raise InputError("The shipped model is not installed. Install hyperdum_ros again, or name a model folder.")
