"""A fleet's drives scored together, under faults, against a baseline and against requirements."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hyperdum_ros.errors import InputError
from hyperdum_ros.evaluation.fleet import FORMAT, SIGNATURE, Fleet, run_jobs
from hyperdum_ros.evaluation.job import SUMMARY
from hyperdum_ros.evaluation.replay import Parts
from hyperdum_ros.evaluation.report.mistakes import worst_of
from hyperdum_ros.evaluation.report.page import charts
from hyperdum_ros.evaluation.scoring import robustness
from hyperdum_ros.evaluation.scoring.comparison import comparison, conclusions
from hyperdum_ros.evaluation.scoring.metrics import scores_of
from hyperdum_ros.evaluation.scoring.outcome import Outcome, read_outcome, together
from hyperdum_ros.evaluation.scoring.requirements import Requirement
from hyperdum_ros.evaluation.scoring.tables import Table
from hyperdum_ros.evaluation.workers import Failure, Workers

FAULTS = "faults"  # in a drive's folder


@dataclass(frozen=True)
class Questions:
    severities: Sequence[str] = ()  # at which to try every fault
    baseline: Path | None = None
    requirements: Sequence[Requirement] = ()


def evaluate(fleet: Fleet, questions: Questions, workers: Workers, clips: int = 0) -> Parts:
    """Returns the summary."""
    assert fleet.plan.scoring
    earlier = _baseline_folders(questions.baseline, fleet) if questions.baseline else {}
    fleet.run(workers)
    outcomes = {name: read_outcome(fleet.jobs[name].out) for name in fleet.summaries}
    outcome, tables, changes = together(list(outcomes.values())), list[Table](), list[str]()
    if earlier:
        tables.append(comparison(outcome, together([read_outcome(earlier[name]) for name in outcomes])))
        changes += conclusions(tables[0])
    if questions.severities:
        tables.append(_under_faults(fleet, outcomes, questions.severities, workers))
    scores = scores_of(outcome, fleet.plan.scoring.protocol, tables)
    checked = [requirement.check(scores["metrics"]) for requirement in questions.requirements]
    scores |= {
        "verdict": changes + scores["verdict"],
        "requirements": [{"met": met, "text": text} for met, text in checked],
    }
    if len(fleet.jobs) == 1:
        return fleet.publish(scores, fleet.pictures(*fleet.jobs), clips)
    mistakes = worst_of(one | {"drive": name} for name in outcomes for one in fleet.pictures(name)["mistakes"])
    return fleet.publish(scores, {"curves": charts().curves(outcome), "mistakes": mistakes}, clips)


def _baseline_folders(baseline: Path, fleet: Fleet) -> dict[str, Path]:
    """By this run's names."""
    if baseline.resolve() == fleet.plan.out.resolve():
        raise InputError(f"{baseline} would be overwritten by the run that it is the baseline of. Give another --out.")
    try:
        summary = json.loads((baseline / SUMMARY).read_bytes())
        version, names, _ = summary[SIGNATURE], list(summary["drives"]), summary["metrics"]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"{baseline} is not the --out of an earlier `hyperdum evaluate`.") from error
    if version != FORMAT:
        raise InputError(f"{baseline} has format {version}, and this release reads {FORMAT}.")
    if len(names) == len(fleet.jobs) == 1:
        return dict.fromkeys(fleet.jobs, baseline / names[0])
    if absent := [name for name in fleet.jobs if name not in (*names, *summary["failed"])]:
        raise InputError(f"The baseline in {baseline} was not run on {', '.join(absent[:5])}.")
    return {name: baseline / name for name in fleet.jobs}


def _under_faults(fleet: Fleet, sound: Mapping[str, Outcome], severities: Sequence[str], workers: Workers) -> Table:
    """A fault's row is of the drives that have its kind of sensor."""
    jobs = {
        (condition, name): replace(
            job, out=job.out / FAULTS / condition.replace(" ", "-"), faults=(fault,), only_scores=True
        )
        for name, summary in fleet.summaries.items()
        for job, kinds in [(fleet.jobs[name], dict.fromkeys(sensor["kind"] for sensor in summary["sensors"].values()))]
        for condition, fault in robustness.conditions(kinds, severities).items()
    }
    drives: dict[str, list[str]] = {}
    for (condition, name), value in zip(jobs, run_jobs(list(jobs.values()), workers), strict=True):
        if isinstance(value, Failure):
            fleet.failures[f"{name} under {condition}"] = value.reason
        else:
            drives.setdefault(condition, []).append(name)
    rows = {
        condition: robustness.row_of(
            together([read_outcome(jobs[condition, name].out) for name in names]), together([sound[n] for n in names])
        )
        for condition, names in drives.items()
    }
    return robustness.robustness_table(rows)
