"""How wrong the network is on a batch."""

import torch
from torch import Tensor
from torch.nn import functional

from hyperdum_ros.detection import layout
from hyperdum_ros.learning.targets import IGNORED


def detection_losses(output: Tensor, batch: dict[str, Tensor]) -> dict[str, Tensor]:
    """Each term is per object."""
    logit, heat = output[:, layout.HEAT], batch["heat"]
    chance, objects = logit.sigmoid(), (heat == 1).sum().clamp(min=8)
    # CornerNet's focal loss: a cell beside a centre is hardly blamed for firing.
    focal = torch.where(
        heat == 1,
        (1 - chance) ** 2 * functional.softplus(-logit),
        (1 - heat) ** 4 * chance**2 * functional.softplus(logit),
    )
    own = batch["share"] > 0
    said, box, share = output.permute(0, 2, 3, 1)[own], batch["boxes"][own], batch["share"][own]
    cos, sin = box[:, 6].cos(), box[:, 6].sin()
    dx, dy = (said[:, layout.OFFSET] - box[:, :2]).unbind(1)
    miss = torch.stack([dx * cos + dy * sin, dy * cos - dx * sin], 1).abs()
    log_spread = said[:, layout.LOG_SPREAD]
    axis = torch.stack([cos * cos - sin * sin, 2 * sin * cos], 1)
    elongated = (box[:, 3] / box[:, 4] - 1).clamp(0.2, 1)  # a pedestrian's axis can hardly be seen
    # An object of no class is a last one, whose logit is zero. So each logit means something alone, as ML and MAP need.
    logits = functional.pad(said[:, layout.CLASSES :], (0, 1))
    terms = {
        "centre": miss[:, 0] + 1.5 * miss[:, 1] + 0.5 * (said[:, layout.Z] - box[:, 2]).abs(),
        "size": 1.5 * (said[:, layout.LOG_SIZE] - box[:, 3:6].log()).abs().sum(1),
        "axis": elongated * (said[:, layout.AXIS] - axis).abs().sum(1),
        "heading": 0.15 * (said[:, layout.HEADING] - torch.stack([cos, sin], 1)).square().sum(1),
        "spread": 0.15 * (miss.detach() * (-log_spread).exp() + log_spread).sum(1),
        "class": 0.5 * functional.cross_entropy(logits, batch["kinds"][own], reduction="none", label_smoothing=0.02),
    }
    return {"heat": 1.5 * (focal * batch["counted"]).sum() / objects} | {
        k: v @ share / objects for k, v in terms.items()
    }


def camera_loss(depth_logits: Tensor, class_logits: Tensor, targets: Tensor) -> Tensor:
    """The lidar teaches the camera what is where; the detection loss alone is too faint for that."""
    depth, kinds = targets.unbind(1)
    misjudged = functional.cross_entropy(depth_logits, depth, reduction="none")
    misnamed = functional.cross_entropy(class_logits, kinds, reduction="none")
    return ((0.3 * misjudged + misnamed) * (1 + 3 * (kinds > 0))).sum() / (depth != IGNORED).sum().clamp(min=1)
