"""Keep what a parent model knew of the classes that the new bags do not label.

Fine-tuning would otherwise teach that those objects are background, and calibration that they are never real.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hyperdum_ros.class_names import OTHER, class_of
from hyperdum_ros.learning.own_network import DetectorModel
from hyperdum_ros.learning.training.examples import Example
from hyperdum_ros.learning.training.inheritance import inherit
from hyperdum_ros.learning.training.losses import detection_losses, object_count
from hyperdum_ros.tasks.detection.layout import CLASSES, HEAT, Layout
from hyperdum_ros.tasks.detection.networks.detector import Detector
from hyperdum_ros.tasks.detection.widths import Widths

MIN_LABELS = 25  # fewer cannot fill a class's histogram of logits
NEAR_LABEL_HEAT = 0.05  # a cell with less in the target heat map has no label nearby
MIN_TEACHER_HEAT = 0.1  # in cells with less, the parent's box and class mean nothing
BOX_WEIGHT = 0.3


def label_counts(examples: Sequence[Example], layout: Layout) -> list[int]:
    """Count each class's labels in the real frames."""
    classes = np.concatenate([example.classes for example in examples if not example.is_simulated])
    return np.bincount(classes[classes != OTHER], minlength=len(layout.classes)).tolist()


def kept_classes(examples: Sequence[Example], layout: Layout, parent: DetectorModel) -> dict[int, int]:
    """Return the classes that have too few labels and that the parent knows, each with its index in the parent."""
    kept = {}
    for index, count in enumerate(label_counts(examples, layout)):
        parent_index = class_of(layout.classes[index], parent.card.config.layout.classes)
        if count < MIN_LABELS and parent_index != OTHER:
            kept[index] = parent_index
    return kept


class Distillation:
    """The detection losses, with the frozen parent as the teacher wherever it sees an object of a kept class."""

    def __init__(
        self, parent: DetectorModel, layout: Layout, widths: Widths, kept: Sequence[int], device: torch.device
    ) -> None:
        radar_width = min(widths.radar, parent.card.config.widths.radar)  # 0 unless both models have a radar
        self._teacher = Detector(layout, replace(widths, radar=radar_width))
        inherit(self._teacher, parent, layout.classes)
        self._teacher.to(device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
        self._kept = torch.tensor(kept, device=device)

    def __call__(self, output: Tensor, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        with torch.no_grad():
            teacher_output = self._teacher.fuse(self._teacher.encode(batch), batch).float()
        is_kept = self._has_kept_class(teacher_output)
        is_unlabelled = is_kept & (batch["heat"] < NEAR_LABEL_HEAT)
        losses = detection_losses(output, batch | {"counted": batch["counted"] * ~is_unlabelled})

        # Where a kept class does have a label, the label and the parent both teach.
        is_labelled = is_kept & (batch["share"] > 0) & torch.isin(batch["kinds"], self._kept)
        cell_losses = _distillation_losses(output, teacher_output) * (is_unlabelled | is_labelled)
        return losses | {"kept": cell_losses.sum() / object_count(batch)}

    def _has_kept_class(self, teacher_output: Tensor) -> Tensor:
        """Return the (N, H, W) cells to which the parent gives a kept class."""
        logits = functional.pad(teacher_output[:, CLASSES:], (0, 0, 0, 0, 0, 1))  # the last is for no class
        return logits.softmax(1)[:, self._kept].sum(1) > 0.5


def _distillation_losses(output: Tensor, teacher_output: Tensor) -> Tensor:
    """Return how far each cell's heat, box and class are from the teacher's, as (N, H, W)."""
    teacher_heat = teacher_output[:, HEAT].sigmoid()
    heat_loss = functional.binary_cross_entropy_with_logits(output[:, HEAT], teacher_heat, reduction="none")
    box_loss = functional.smooth_l1_loss(output, teacher_output, reduction="none", beta=0.2).sum(1)
    box_weights = BOX_WEIGHT * teacher_heat * (teacher_heat > MIN_TEACHER_HEAT)
    return heat_loss + box_loss * box_weights
