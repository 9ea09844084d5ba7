"""A small pillar-based camera and lidar detector, as another team might have written it. It uses nothing of ours."""

import torch
from torch import nn
from torch.nn import functional

BOUNDS_M, CELL_M, CELLS = (-9.6, -19.2, -3.0, 41.6, 19.2, 2.0), 0.4, (96, 128)
HEADS = {"heatmap": 2, "reg": 2, "z": 1, "dim": 3, "rot": 2}


def block(inputs, outputs, stride):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class PillarFusion(nn.Module):
    def __init__(self):
        super().__init__()
        self.pfn = nn.Linear(6, 16)
        self.pts_neck = nn.Sequential(block(16, 24, 2), block(24, 24, 1))
        self.img_neck = nn.Sequential(block(3, 8, 2), block(8, 16, 2))
        self.fuse = nn.Sequential(block(40, 32, 1), block(32, 32, 1), block(32, 32, 1))
        self.heads = nn.ModuleDict({name: nn.Conv2d(32, width, 1) for name, width in HEADS.items()})
        nn.init.constant_(self.heads["heatmap"].bias, -3)
        y, x = torch.meshgrid(
            *(BOUNDS_M[i] + 2 * CELL_M * (torch.arange(CELLS[1 - i] // 2) + 0.5) for i in (1, 0)), indexing="ij"
        )
        self.register_buffer("cells", torch.stack([x, y, torch.full_like(x, -0.9), torch.ones_like(x)], -1))

    def forward(self, voxels, counts, coords, img, lidar2img):
        centre = (coords[:, [3, 2]].float() + 0.5) * CELL_M + torch.tensor(BOUNDS_M[:2])
        spread = voxels[..., :3] - voxels[..., :3].sum(1, keepdim=True) / counts.view(-1, 1, 1)
        real = (torch.arange(voxels.shape[1]) < counts[:, None])[..., None]
        pillars = (
            self.pfn(torch.cat([voxels[..., :2] - centre[:, None], voxels[..., 2:3], spread], 2)).relu() * real
        ).amax(1)
        canvas = torch.zeros(CELLS[0] * CELLS[1], 16).index_put(
            [(coords[:, 2] * CELLS[1] + coords[:, 3]).long()], pillars
        )
        lidar = self.pts_neck(canvas.T.reshape(1, 16, *CELLS))
        seen = self.cells @ lidar2img[0].T
        grid = 2 * seen[..., :2] / seen[..., 2:3].clamp(min=0.1) / torch.tensor([img.shape[3], img.shape[2]]) - 1
        camera = functional.grid_sample(self.img_neck(img), grid[None], align_corners=False)
        fused = self.fuse(torch.cat([lidar, camera * (seen[..., 2] > 0.1)], 1))
        return {name: head(fused) for name, head in self.heads.items()}


def build():
    torch.manual_seed(0)
    return PillarFusion()


def loss(outputs, boxes, kinds):
    """CenterPoint's, for (N, 7) boxes in its frame."""
    place = (boxes[:, :2] - torch.tensor(BOUNDS_M[:2])) / (2 * CELL_M)
    inside = ((place >= 0) & (place < torch.tensor(CELLS[::-1]) / 2)).all(1)
    place, boxes, kinds, heat = place[inside], boxes[inside], kinds[inside], outputs["heatmap"][0]
    column, row = place.long().T
    rows, columns = torch.meshgrid(*map(torch.arange, heat.shape[1:]), indexing="ij")
    bumps = (-((rows - row[:, None, None]) ** 2 + (columns - column[:, None, None]) ** 2) / 2).exp()
    target = torch.stack([(bumps * (kinds == kind)[:, None, None]).amax(0) for kind in range(2)])
    weight = torch.where(target == 1, (1 - heat.sigmoid()) ** 2, (1 - target) ** 4 * heat.sigmoid() ** 2)
    focal = weight * functional.binary_cross_entropy_with_logits(heat, 1.0 * (target == 1), reduction="none")
    wanted = torch.cat([place % 1, boxes[:, 2:3], boxes[:, 3:6].log(), boxes[:, 6:].cos().abs(), boxes[:, 6:].sin()], 1)
    found = torch.cat([outputs[name][0, :, row, column] for name in [*HEADS][1:]]).T
    return (focal.sum() + (found - wanted).abs().sum()) / len(boxes)
