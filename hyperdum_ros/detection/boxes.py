"""Geometry of (x, y, z, length, width, height, yaw) boxes."""

import cv2
import numba
import numpy as np
from numpy.typing import NDArray

SIGNS = np.array([[x, y, z] for z in (-1, 1) for x, y in ((1, 1), (1, -1), (-1, -1), (-1, 1))])
EDGES = np.array([edge for i in range(4) for edge in ((i, (i + 1) % 4), (i + 4, (i + 1) % 4 + 4), (i, i + 4))])


def corners(box: NDArray) -> NDArray:
    """(..., 8, 3) of (..., 7): the bottom four and then the top four, each starting with the front two."""
    (x, y, z), yaw = np.moveaxis(SIGNS * box[..., None, 3:6] / 2, -1, 0), box[..., 6:]
    cos, sin = np.cos(yaw), np.sin(yaw)
    return np.stack([x * cos - y * sin, x * sin + y * cos, z], -1) + box[..., None, :3]


def footprint_iou(a: NDArray, b: NDArray) -> float:
    first, second = (corners(box)[:4, :2].astype(np.float32) for box in (a, b))
    overlap = cv2.intersectConvexConvex(first, second)[0]
    return float(overlap / (a[3] * a[4] + b[3] * b[4] - overlap))


def gaps_m(places: NDArray, boxes: NDArray) -> NDArray:
    """(N, M): how far each of (N, 2) places lies beyond each box's nearer sides; negative inside it."""
    (dx, dy), cos, sin = (places[:, None] - boxes[:, :2]).transpose(2, 0, 1), np.cos(boxes[:, 6]), np.sin(boxes[:, 6])
    return np.maximum(np.abs(dx * cos + dy * sin) - boxes[:, 3] / 2, np.abs(dy * cos - dx * sin) - boxes[:, 4] / 2)


@numba.njit(cache=True, nogil=True)
def containing_box(points: NDArray, boxes: NDArray, margin_m: float) -> NDArray:
    """For each of (N, 3) points, the index of a box that holds it, or -1. The road under a box is not held."""
    owner = np.full(len(points), -1, np.int32)
    for index in range(len(boxes)):
        x, y, z, length, width, height, yaw = boxes[index]
        cos, sin = np.cos(yaw), np.sin(yaw)
        for i in range(len(points)):
            dx, dy = points[i, 0] - x, points[i, 1] - y
            if (
                abs(dx * cos + dy * sin) < length / 2 + margin_m
                and abs(dy * cos - dx * sin) < width / 2 + margin_m
                and 0.1 - height / 2 < points[i, 2] - z < height / 2 + margin_m
            ):
                owner[i] = index
    return owner
