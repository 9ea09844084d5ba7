"""Bags and fitted models to a new model folder."""

import hashlib
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hyperdum_ros.data.drives import open_bag
from hyperdum_ros.errors import InputError
from hyperdum_ros.evaluation.verdicts import pooled
from hyperdum_ros.learning.fitting.adapt import adapted, with_more
from hyperdum_ros.learning.fitting.scores import averaged, recalibrated
from hyperdum_ros.learning.fitting.survey import survey
from hyperdum_ros.runtime.card import CARD, SIGNATURE, Card, read_card
from hyperdum_ros.runtime.model import STORED, WEIGHTS, Model, load_model, open_model
from hyperdum_ros.settings import Settings
from hyperdum_ros.staging import check_replaceable, staged

MAX_PROTOTYPES = 128  # of one gate, which compares every patch with them all


def fit(
    bags: Sequence[Path],
    out: Path,
    settings: Settings,
    context: str | None = None,
    merge: Sequence[Path] = (),
    label_topic: str | None = None,
) -> dict[str, Any]:
    """Starts from `settings.model`. Returns this fit's entry in the card."""
    parent, others = open_model(settings.model), [load_model(folder) for folder in merge]
    bags, fits = list({bag.resolve(): bag for bag in bags}.values()), _fits(*(one.card for one in (parent, *others)))
    entry: dict[str, Any] = {"bags": [bag.resolve().name for bag in bags]}
    if bags:
        fits[_identity(bags, settings, context)] = entry
    _check_out(out, [parent, *others], fits)
    model = _merged(parent, others)
    if bags:
        found = survey(bags, model, settings, label_topic)
        model, entry["sensors"] = adapted(model, found, context)
        entry["warnings"] = found.notes
        if found.doubted > len(found.verdicts):  # the scores that count are those of a model that knows the rig
            found = survey(bags, model, settings, label_topic)
        if found.verdicts:
            scorer, entry["recalibrated"] = recalibrated(
                model.scorer, pooled(found.verdicts), len(found.verdicts) / len(found.seconds)
            )
            model, entry["labelled_frames"] = replace(model, scorer=scorer), len(found.verdicts)
    if (count := max(len(profile.names) for profile in model.profiles.values())) > MAX_PROTOTYPES:
        raise InputError(f"That makes {count} prototypes; the limit is {MAX_PROTOTYPES}. Merge fewer fits.")
    about = model.card.about | {"parent_sha256": parent.digest(), "fits": fits}
    with staged(out) as folder:
        for name in (WEIGHTS, *(f"{step.name}.onnx" for step in model.card.steps)):
            shutil.copyfile(model.folder / name, folder / name)
        replace(model, folder=folder, card=replace(model.card, about=about)).write()
    return entry


def _merged(model: Model, others: Sequence[Model]) -> Model:
    known = set(_fits(model.card))
    scorers = [one.scorer for one in (model, *others) if any(f.get("recalibrated") for f in _fits(one.card).values())]
    for other in others:
        if other.digest([WEIGHTS]) != model.digest([WEIGHTS]):
            raise InputError(f"{other.folder} and {model.folder} have other weights, so their prototypes do not add.")
        if not known >= set(_fits(other.card)):
            own = {gate: p.only([bool(name.sensor) for name in p.names]) for gate, p in other.profiles.items()}
            model, known = with_more(model, own, other.usual_returns), known | set(_fits(other.card))
    return replace(model, scorer=averaged(scorers or [model.scorer]))


def _fits(*cards: Card) -> dict[str, Any]:
    """Their entries, by identity."""
    return {identity: entry for card in cards for identity, entry in card.about.get("fits", {}).items()}


def _identity(paths: Sequence[Path], settings: Settings, context: str | None) -> str:
    """The same for a fit that is run again, wherever its bags lie by then."""
    key = hashlib.sha256(repr((context, settings.lidar_topics, settings.camera_topics, settings.radar_topics)).encode())
    for path in paths:
        with open_bag(path) as bag:
            key.update(bag.identity.encode())
    return key.hexdigest()[:12]


def _check_out(out: Path, sources: Sequence[Model], fits: dict[str, Any]) -> None:
    """Only a fit may be replaced, and only by one that has all that it had."""
    if any(out.resolve().is_relative_to(source.folder.resolve()) for source in sources):
        raise InputError(f"{out} is where a model that this fit starts from lies. Give another folder.")
    check_replaceable(out, STORED, CARD, SIGNATURE)
    if (out / CARD).exists() and not set() < set(_fits(read_card(out))) <= set(fits):
        raise InputError(
            f"{out} holds a model that would be lost. Give another --out; to extend it, add --model {out}."
        )
