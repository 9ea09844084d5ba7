"""Derive each sensor's state from its gate's readings over time, and from what the checks have found."""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from hyperdum_ros.frame import DEGRADED_ABOVE, Fault, Finding, Frame, GateOutput, SensorHealth
from hyperdum_ros.hdc.spec import CONTEXT, UNCERTAINTY, WEIGHT
from hyperdum_ros.health.checks import SensorChecks
from hyperdum_ros.runtime.model import Model
from hyperdum_ros.settings import Settings

RECOVERED_SHARE = 0.7  # of the uncertainty that degrades. The gap is a hysteresis, so that the state does not flap.
WINDOW_FRAMES = 5  # recovery takes a whole window
FRAMES_TO_DEGRADE = 3  # within a window, since one or two odd frames are no fault

# The causes where only the gate objects.
UNFAMILIAR = "it has looked unfamiliar from the start"
CHANGED = "its data no longer looks nominal, and its heat map shows where"
FIT_ADVICE = "If it works properly, adapt the model to this rig with `hyperdum fit`"


@dataclass
class SensorHistory:
    """One sensor's latest uncertainties, and the state that follows from them."""

    degraded_above: float = DEGRADED_ABOVE
    recent: deque[float] = field(default_factory=lambda: deque(maxlen=WINDOW_FRAMES))
    degraded: bool = False
    was_nominal: bool = False  # at any time
    unfamiliar: bool = False  # whether it has been uncertain, and never yet nominal
    has_finding: bool = False  # in the latest frame

    @property
    def recovered_below(self) -> float:
        return RECOVERED_SHARE * self.degraded_above

    @property
    def nominal(self) -> bool:
        """Whether the uncertainty has been low for a whole window."""
        return len(self.recent) == WINDOW_FRAMES and max(self.recent) < self.recovered_below

    def add(self, uncertainty: float) -> None:
        """Update the state with one frame's uncertainty."""
        self.recent.append(uncertainty)
        if self.nominal:
            self.degraded = False
            self.unfamiliar = False
            self.was_nominal = True
            return

        high_frames = sum(value > self.degraded_above for value in self.recent)
        if high_frames >= FRAMES_TO_DEGRADE:
            self.degraded = True
        raised_frames = sum(value >= self.recovered_below for value in self.recent)
        is_uncertain = self.degraded or raised_frames == WINDOW_FRAMES
        if is_uncertain and not self.was_nominal:
            self.unfamiliar = True

    def add_masked(self) -> None:
        """Update the state with a frame whose data was of no use. That is certain, so it is degraded at once."""
        self.recent.append(1.0)
        self.degraded = True
        self.was_nominal = True  # so that this fault is not later put down to an unfamiliar rig


class HealthMonitor:
    """Tracks every sensor's state through one drive."""

    def __init__(self, model: Model[Any], settings: Settings, checks: SensorChecks) -> None:
        self._checks = checks
        self._error_uncertainty = settings.error_uncertainty
        self._profiles = model.profiles
        self._specs = {step.name: step.gate for step in model.card.steps if step.gate}
        self._histories = defaultdict[str, SensorHistory](lambda: SensorHistory(settings.warn_uncertainty))

    def update(
        self, frame: Frame, gates: Sequence[GateOutput], findings: Mapping[str, Finding]
    ) -> dict[str, SensorHealth]:
        """Return each sensor's health in the next frame, by topic.

        `findings` are from the checks on the sensors' data. A sensor with neither one nor a gate output is missing.
        """
        for output in gates:
            if output.reading[UNCERTAINTY] > DEGRADED_ABOVE:
                self._checks.cameras.daylight.disregard(output.topic)
        sensors = _all_missing(frame)
        for topic in frame.sensors:
            outputs = [output for output in gates if output.topic == topic]
            finding = findings.get(topic)
            if not outputs and not finding:  # no history changes, so the node can pass empty frames from any thread
                continue
            history = self._histories[topic]
            if finding and finding.blinds:
                history.add_masked()
                # It has gate outputs only if its features were still used.
                sensors[topic] = SensorHealth(weight=_mean_weight(outputs) if outputs else 0.0)
            elif outputs:
                sensors[topic] = self._assess(history, outputs)
                finding = finding or frame.problems.get(topic)
            history.has_finding = finding is not None
            if finding:
                sensors[topic] = _with_finding(sensors[topic], finding)
            if sensors[topic].state == "degraded" and sensors[topic].uncertainty >= self._error_uncertainty:
                sensors[topic] = replace(sensors[topic], is_severe=True)
        return sensors

    def nominal(self) -> set[str]:
        """Return the topics of the sensors with no fault, whose uncertainty has been low for a whole window."""
        return {topic for topic, history in self._histories.items() if history.nominal and not history.has_finding}

    def _assess(self, history: SensorHistory, outputs: Sequence[GateOutput]) -> SensorHealth:
        """Return a sensor's health: its gates' highest uncertainty, with the first gate's context and patches."""
        uncertainty = float(max(output.reading[UNCERTAINTY] for output in outputs))
        history.add(uncertainty)
        first = outputs[0]
        prototypes = self._profiles[first.gate].names
        cause = CHANGED if history.degraded else None
        if history.unfamiliar:
            is_fitted = any(name.sensor == first.topic for name in prototypes)
            cause = UNFAMILIAR if is_fitted else f"{UNFAMILIAR}. {FIT_ADVICE}"
        fault: Fault | None = "unfamiliar" if history.degraded else None
        if history.degraded and (hint := self._checks.hint(first.topic)):
            fault = hint.fault
            cause = hint.cause
        return SensorHealth(
            uncertainty=uncertainty,
            weight=_mean_weight(outputs),
            state="degraded" if history.degraded else "ok",
            context=self._checks.cameras.daylight.context_of(prototypes[int(first.reading[CONTEXT])]),
            patches=self._specs[first.gate].patches_of(first.reading),
            cause=cause,
            fault=fault,
        )


def _with_finding(health: SensorHealth, finding: Finding) -> SensorHealth:
    uncertainty = max(health.uncertainty, finding.uncertainty)
    return replace(health, uncertainty=uncertainty, state="degraded", fault=finding.fault, cause=finding.cause)


def _all_missing(frame: Frame) -> dict[str, SensorHealth]:
    """Return the health of every sensor that a frame reports on, as if none had given data."""
    sensors = dict.fromkeys(frame.sensors, SensorHealth())
    for topic, problem in frame.problems.items():
        sensors[topic] = SensorHealth(fault=problem.fault, cause=problem.cause)
    return sensors


def _mean_weight(outputs: Sequence[GateOutput]) -> float:
    return fmean([output.reading[WEIGHT] for output in outputs])
