"""Gates with learned-looking weights, for comparing the gate's forms."""

import numpy as np
import torch

from hyperdum_ros.evaluation.bench.paper_gate import Case
from hyperdum_ros.hdc.spec import GateSpec

SHAPES = {  # samples, channels, size, patches, contexts, patch dimensions
    "even": (2, 8, (8, 16), (2, 2), 4, 128),
    "odd": (3, 5, (9, 35), (3, 7), 3, 100),
    "single": (1, 1, (1, 1), (1, 1), 1, 64),
    "many channels": (1, 37, (2, 6), (1, 2), 7, 65),
    "several tiles": (1, 2, (70, 130), (1, 2), 2, 64),
}


def gate_case(name, supported=False):
    """A gate and its arguments. The features lie near enough to the prototypes to be neither 0 nor 1 alike."""
    samples, channels, size, patches, contexts, dimensions = SHAPES[name]
    case, random = (
        Case.random(GateSpec(channels, patches, 500, dimensions), size, contexts),
        torch.Generator().manual_seed(1),
    )
    case.gate.gains.copy_(torch.randn(3, channels, generator=random))
    features = 0.5 + 0.03 * (
        torch.randn(samples, channels, *size, generator=random) + torch.randn(samples, channels, 1, 1, generator=random)
    )
    levels = np.array([[-0.2, 2], [-1, 1.5], [-0.5, 3]], np.float32)
    profile = [torch.from_numpy(part) for part in (*case.profile[:2], levels)]
    if not supported:
        return case.gate, [features, *profile]
    support = (torch.rand(samples, 1, *size, generator=random) < 0.6).float()
    support[:, :, : size[0] // patches[0], : size[1] // patches[1]] = 0
    return case.gate, [features * support, *profile, support]
