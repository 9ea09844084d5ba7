"""The variants that the study compares. Each is one row of its tables."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from enum import Enum, auto
from typing import cast

from hyperdum_ros.hdc.gate import Gate
from hyperdum_ros.learning.own_network import DetectorModel
from hyperdum_ros.learning.training.conditions import NIGHT
from hyperdum_ros.research.study.baselines import Ldu, Perturbed, PostNet
from hyperdum_ros.research.study.cache import DROPOUT, FAULT_FEATURES, NOISE, POOLED
from hyperdum_ros.research.study.weightings import (
    BOTH_BRANCHES,
    GateWeighting,
    PatchSource,
    PrototypeNaming,
    SensorSamples,
    TrueFaultWeighting,
    Weighting,
    name_by_context,
)
from hyperdum_ros.runtime.torch_engine import load_modules
from hyperdum_ros.sensors.kinds import SENSOR_KINDS

DIMENSIONS = 512  # of a hypervector
PAPER_DIMENSIONS = 10_000
FAULT_FEATURE_PATCHES = PatchSource()
POOLED_QUARTERS = PatchSource("mean", side=2)

type WeightingFactory = Callable[[str, SensorSamples, DetectorModel], Weighting]  # the first is the kind of sensor


class FineTuning(Enum):
    NONE = auto()
    ON_CLEAN_CROPS = auto()
    WITH_FAULTS = auto()


@dataclass(frozen=True)
class Variant:
    title: str
    make_weighting: WeightingFactory | None = None
    needs: frozenset[str] = frozenset()  # of the cache, beyond the features
    fine_tuning: FineTuning = FineTuning.WITH_FAULTS
    as_trained: bool = False  # whether it has the model's own gates and fine-tuned head
    after_fusion: bool = False  # whether it has one gate on the fused map
    reverses_batches: bool = False
    against: str = "bundled"  # the ablation from which it differs in one thing

    @property
    def weights_sensors(self) -> bool:
        return self.make_weighting is not None or self.as_trained


def model_gate(kind: str, model: DetectorModel) -> GateWeighting:
    """Return the model's own gate for a kind of sensor, with its trained gains."""
    step = next(step for step in model.card.gates if step.name == SENSOR_KINDS[kind].gate)
    gate = cast(Gate, load_modules(model)[step.name])
    branches = ("patch",) if kind == "lidar" else BOTH_BRANCHES
    return GateWeighting(gate, model.gate_inputs(step), FAULT_FEATURE_PATCHES, branches)


def _untuned_model_gate(kind: str, samples: SensorSamples, model: DetectorModel) -> Weighting:
    """Return the model's own gate with its gains reset, so that it starts at weight 1 as the others do."""
    weighting = model_gate(kind, model)
    weighting.gate.gains.detach().zero_()
    return weighting


def _true_fault_weighting(kind: str, samples: SensorSamples, model: DetectorModel) -> Weighting:
    return TrueFaultWeighting(model.card.config.widths.of(kind))


def _bundled_gate(
    title: str,
    patches: PatchSource = FAULT_FEATURE_PATCHES,
    *,
    dimensions: int = DIMENSIONS,
    naming: PrototypeNaming = name_by_context,
    branches: Collection[str] = BOTH_BRANCHES,
    by_convolution: bool = False,
    fine_tuning: FineTuning = FineTuning.WITH_FAULTS,
    against: str = "bundled",
) -> Variant:
    """Return a variant whose gates are bundled on the cached crops."""

    def make(kind: str, samples: SensorSamples, model: DetectorModel) -> Weighting:
        return GateWeighting.bundled(samples, patches, dimensions, naming, branches, by_convolution)

    return Variant(title, make, patches.needs | {POOLED}, fine_tuning, against=against)


def _one_name(context: str, drive: str) -> str:
    return "all"


def _name_by_drive(context: str, drive: str) -> str:
    return f"{context} {drive}"


def _name_unless_night(context: str, drive: str) -> str | None:
    return None if context == NIGHT else context


def _perturbed(perturbation: str, fine_tuning: FineTuning) -> Variant:
    def make(kind: str, samples: SensorSamples, model: DetectorModel) -> Weighting:
        channels = getattr(model.card.config.widths, kind)
        return Perturbed(channels, perturbation)

    return Variant(f"Inference-time {perturbation}", make, frozenset({perturbation}), fine_tuning)


def _baselines(patches: PatchSource, fine_tuning: FineTuning) -> dict[str, Variant]:
    return {
        "dropout": _perturbed(DROPOUT, fine_tuning),
        "noise": _perturbed(NOISE, fine_tuning),
        "postnet": Variant(
            "PostNet", lambda kind, samples, model: PostNet(samples, patches), patches.needs, fine_tuning
        ),
        "ldu": Variant("LDU", lambda kind, samples, model: Ldu(samples, patches), patches.needs, fine_tuning),
    }


COMPARED = {
    "untuned": Variant("No gate, no fine-tuning", fine_tuning=FineTuning.NONE),
    "control": Variant("No gate (the control)"),
    "control-again": Variant("The control, with its batches in another order", reverses_batches=True),
    **_baselines(FAULT_FEATURE_PATCHES, FineTuning.WITH_FAULTS),
    "gate": Variant("**The model's gate**", _untuned_model_gate, needs=frozenset({FAULT_FEATURES})),
    "ceiling": Variant("The ceiling: weights that are told the true fault", _true_fault_weighting),
    "model": Variant(
        "The model itself, with all its fine-tuning",
        needs=frozenset({FAULT_FEATURES}),
        fine_tuning=FineTuning.NONE,
        as_trained=True,
    ),
}
ABLATIONS = {
    "bundled": _bundled_gate("The gate, bundled on these crops"),
    "no-channel": _bundled_gate("No channel branch", branches=("patch",)),
    "no-patch": _bundled_gate("No patch branch", branches=("channel",)),
    "convolution": _bundled_gate("A convolution over contexts as the weighting", by_convolution=True),
    "one-prototype": _bundled_gate("One prototype", naming=_one_name),
    "drive-prototypes": _bundled_gate("A prototype for each drive", naming=_name_by_drive),
    "no-night": _bundled_gate("No night prototype", naming=_name_unless_night),
    "d625": _bundled_gate("d = 625", dimensions=625),
    "d5000": _bundled_gate("d = 5,000", dimensions=5000),
    "d20000": _bundled_gate("d = 20,000", dimensions=20_000),
    "p4": _bundled_gate("Pooled features in place of fault features, 4 patches", POOLED_QUARTERS),
    "p16": _bundled_gate("… 16 patches", PatchSource("mean", side=4), against="p4"),
    "p64": _bundled_gate("… 64 patches", PatchSource("mean", side=8), against="p4"),
    "max": _bundled_gate("… max pooling", PatchSource("max", side=2), against="p4"),
    "after-fusion": Variant("… one gate after fusion", after_fusion=True, against="p4"),
}
# These see no fault in training, so they may not use the fault features either, which were trained on faults.
AS_PUBLISHED = {
    "clean-control": Variant("No gate (the control)", fine_tuning=FineTuning.ON_CLEAN_CROPS),
    **{f"clean-{name}": variant for name, variant in _baselines(POOLED_QUARTERS, FineTuning.ON_CLEAN_CROPS).items()},
    "clean-hyperdum": _bundled_gate(
        "HyperDUM as printed",
        POOLED_QUARTERS,
        dimensions=PAPER_DIMENSIONS,
        by_convolution=True,
        fine_tuning=FineTuning.ON_CLEAN_CROPS,
    ),
}
VARIANTS = COMPARED | ABLATIONS | AS_PUBLISHED
