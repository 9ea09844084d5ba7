"""Boxes drawn on an image and from above."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.detection.boxes import EDGES, corners
from hyperdum_ros.frame import Camera, Detection, Image
from hyperdum_ros.messages.palette import CLASS_RGB, OTHER_RGB

BACKGROUND, RINGS = (28, 20, 15), (70, 56, 46)
EDGE_STEPS = np.linspace(0, 1, 9)[:, None]  # a lens bends straight edges


def _bgr(detection: Detection) -> tuple[int, ...]:
    return CLASS_RGB.get(detection.best[0], OTHER_RGB)[::-1]


def _canvas(image: Image, width: int) -> tuple[NDArray, Camera]:
    height = min(max(round(image.pixels.shape[0] * width / image.pixels.shape[1]), 1), 2 * width)
    return cv2.resize(image.pixels, (width, height)), image.camera.resized(width, height).moved(image.motion)


def _in_view(camera: Camera, points: NDArray) -> NDArray:
    """Beyond the image's corners a distortion polynomial folds back, so only what lies within them is projected."""
    rays, axis = camera.rays(np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) * camera.size), camera.pose[:3, 2]
    offsets = points - camera.pose[:3, 3]
    return offsets @ axis > (rays @ axis / np.linalg.norm(rays, axis=1)).min() * np.linalg.norm(offsets, axis=-1)


def draw_overlay(image: Image, points: NDArray, width: int = 1280) -> NDArray:
    """The scan over the image, from red when near to blue at 50 m. With a good calibration their edges meet."""
    canvas, camera = _canvas(image, width)
    points = points[_in_view(camera, points)]
    if len(points):
        points = points[:: len(points) // 20_000 + 1]
        nearness = 255 - 255 * np.sqrt(np.clip(np.linalg.norm(points - camera.pose[:3, 3], axis=1) / 50, 0, 1))
        colours = cv2.applyColorMap(nearness.astype(np.uint8)[:, None], cv2.COLORMAP_TURBO)[:, 0]
        for pixel, colour in zip(camera.project(points).round().astype(int).tolist(), colours.tolist(), strict=True):
            cv2.circle(canvas, pixel, 1, colour, -1)
    return canvas


def draw_camera(image: Image, detections: Sequence[Detection], width: int = 768) -> NDArray:
    canvas, camera = _canvas(image, width)
    for detection in reversed(detections):
        start, end = corners(detection.box)[EDGES.T][:, :, None]
        points = start + EDGE_STEPS * (end - start)
        if (seen := _in_view(camera, points)).any():
            pixels = np.zeros((*seen.shape, 2), np.int32)
            pixels[seen] = camera.project(points[seen]).round()
            cv2.polylines(
                canvas,
                [edge[shown] for edge, shown in zip(pixels, seen, strict=True) if shown.any()],
                False,
                _bgr(detection),
                1,
                cv2.LINE_AA,
            )
            _caption(canvas, f"{detection.best[1]:.2f}", pixels[seen].min(0), _bgr(detection))
    return canvas


def _caption(canvas: NDArray, text: str, corner: NDArray, colour: tuple[int, ...]) -> None:
    (width, height), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, 0.4, 1)
    x, y = map(int, corner)
    cv2.rectangle(canvas, (x, y - height - 4), (x + width + 2, y), colour, -1)
    cv2.putText(canvas, text, (x + 1, y - 3), cv2.FONT_HERSHEY_SIMPLEX, 0.4, BACKGROUND, 1, cv2.LINE_AA)


def draw_from_above(points: NDArray, detections: Sequence[Detection], range_m: float, size: int = 640) -> NDArray:
    """Ahead is up, and the rings are 10 m apart."""
    canvas, per_m = np.full((size, size, 3), BACKGROUND, np.uint8), size / (2 * range_m)

    def pixels(places: NDArray) -> NDArray:
        return np.floor(size / 2 - places[:, 1::-1] * per_m).astype(np.int32)

    for ring_m in range(10, int(range_m) + 1, 10):
        cv2.circle(canvas, (size // 2, size // 2), round(ring_m * per_m), RINGS, 1, cv2.LINE_AA)
    for raised, grey in ((False, (112, 100, 90)), (True, (235, 228, 222))):
        column, row = pixels(points[(points[:, 2] > 0.4) == raised]).T
        inside = (np.minimum(row, column) >= 0) & (np.maximum(row, column) < size)
        canvas[row[inside], column[inside]] = grey
    cv2.fillPoly(canvas, [pixels(np.array([[2.2, 0], [-1, 1], [-1, -1]]))], (255, 255, 255), cv2.LINE_AA)
    for detection in reversed(detections):
        footprint = corners(detection.box)[:4]
        heading = np.stack([footprint.mean(0), footprint[:2].mean(0)])
        cv2.polylines(canvas, [pixels(footprint), pixels(heading)], True, _bgr(detection), 2, cv2.LINE_AA)
    return canvas
