"""Drawing boxes and lidar points on a camera's image. Every picture is (height, width, 3) uint8, BGR."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.frame import Camera, Image
from hyperdum_ros.replay.report.pictures import DrawnBox, box_array
from hyperdum_ros.tasks.detection.boxes import EDGES, corners

EDGE_FRACTIONS = np.linspace(0, 1, 9)[:, None]  # an edge is drawn through several points, since a lens bends it
IMAGE_CORNERS = np.array([[0, 0], [1, 0], [0, 1], [1, 1]])  # as fractions of the width and the height

MAX_OVERLAY_POINTS = 20_000
OVERLAY_RANGE_M = 50

CLOSE_UP_SIZE = (540, 360)  # width, height
CLOSE_UP_MARGIN = 2.2  # the window's size, as a multiple of the box's
MAX_CLOSE_UP_ZOOM = 4.0


def draw_lidar_overlay(image: Image, points: NDArray, width: int) -> NDArray:
    """Draw (N, 3) points on the image, from red when near to blue at 50 m. With a good calibration, edges line up."""
    canvas = _resized(image, width)
    camera = _camera_for(canvas, image)
    points = points[_in_view(camera, points)]
    if not len(points):
        return canvas
    stride = len(points) // MAX_OVERLAY_POINTS + 1
    points = points[::stride]

    ranges_m = np.linalg.norm(points - camera.pose[:3, 3], axis=1)
    nearness = 255 - 255 * np.sqrt(np.clip(ranges_m / OVERLAY_RANGE_M, 0, 1))
    colours = cv2.applyColorMap(nearness.astype(np.uint8)[:, None], cv2.COLORMAP_TURBO)[:, 0]
    pixels = camera.project(points).round().astype(int)
    for pixel, colour in zip(pixels.tolist(), colours.tolist(), strict=True):
        cv2.circle(canvas, pixel, 1, colour, cv2.FILLED)
    return canvas


def draw_close_up(images: Sequence[Image], boxes: Sequence[DrawnBox]) -> NDArray | None:
    """Return a crop around the first box, from the camera that has it most nearly ahead, or None if none sees it."""
    target = boxes[0].box
    view = _best_view(images, target)
    if view is None:
        return None
    image, camera = view

    size = np.array(CLOSE_UP_SIZE)
    points = np.r_[target[None, :3], corners(target)]
    pixels = camera.project(points[_in_view(camera, points)])
    centre_pixel = pixels[0]
    zoom_to_fit_box = min(size / (CLOSE_UP_MARGIN * np.ptp(pixels, axis=0) + 1))
    zoom_to_fill_canvas = max(size / camera.size)
    zoom = max(min(zoom_to_fit_box, MAX_CLOSE_UP_ZOOM), zoom_to_fill_canvas)

    window_size = np.clip((size / zoom).round(), 1, camera.size).astype(int)
    top_left = np.clip(centre_pixel - window_size / 2, 0, camera.size - window_size).astype(int)
    left, top = top_left
    right, bottom = top_left + window_size
    interpolation = cv2.INTER_AREA if zoom < 1 else cv2.INTER_LINEAR
    canvas = cv2.resize(image.pixels[top:bottom, left:right], CLOSE_UP_SIZE, interpolation=interpolation)

    scale = size / window_size
    zoomed_width, zoomed_height = (scale * camera.size).round().astype(int).tolist()
    _draw_boxes(canvas, camera.resized(zoomed_width, zoomed_height), boxes, top_left=scale * top_left)
    return canvas


def _best_view(images: Sequence[Image], box: NDArray) -> tuple[Image, Camera] | None:
    """Among the images that show a (7,) box, return the one in which it is deepest, with its camera."""
    views = []
    for image in images:
        camera = image.camera.moved(image.motion)
        if _shows(camera, box):
            views.append((image, camera))

    def depth_m(view: tuple[Image, Camera]) -> float:
        _, camera = view
        return (box[:3] - camera.pose[:3, 3]) @ camera.pose[:3, 2]

    return max(views, key=depth_m, default=None)


def _shows(camera: Camera, box: NDArray) -> bool:
    """Tell whether a (7,) box's centre can be projected, and that or one of its corners lies in the image."""
    points = np.r_[box[None, :3], corners(box)]
    is_in_view = _in_view(camera, points)
    if not is_in_view[0]:
        return False
    pixels = camera.project(points[is_in_view])
    return bool(((pixels >= 0) & (pixels < camera.size)).all(axis=1).any())


def _resized(image: Image, width: int) -> NDArray:
    """Return the pixels at that width. The height keeps the aspect ratio, but is at most twice the width."""
    image_width, image_height = image.size
    height = round(image_height * width / image_width)
    height = min(max(height, 1), 2 * width)
    return cv2.resize(image.pixels, (width, height))


def _camera_for(canvas: NDArray, image: Image) -> Camera:
    """Return the image's camera at the canvas's size, posed in the base frame at the frame's stamp."""
    height, width, *_ = canvas.shape
    return image.camera.resized(width, height).moved(image.motion)


def _in_view(camera: Camera, points: NDArray) -> NDArray:
    """Tell which of (..., 3) points lie within the cone around the optical axis that holds the image's corners.

    Only those may be projected, since further out a distortion polynomial folds back into the image.
    """
    optical_axis = camera.pose[:3, 2]
    corner_rays = camera.rays(IMAGE_CORNERS * camera.size)
    min_cosine = (corner_rays @ optical_axis / np.linalg.norm(corner_rays, axis=1)).min()
    offsets = points - camera.pose[:3, 3]
    return offsets @ optical_axis > min_cosine * np.linalg.norm(offsets, axis=-1)


def _draw_boxes(canvas: NDArray, camera: Camera, boxes: Sequence[DrawnBox], top_left: NDArray | float = 0) -> None:
    """Draw the boxes' edges, with the first box on top. `top_left` is where the canvas begins in the camera's image."""
    edge_ends = corners(box_array(boxes))[:, EDGES, None]  # (N, 12, 2, 1, 3)
    starts = edge_ends[:, :, 0]
    ends = edge_ends[:, :, 1]
    points = starts + EDGE_FRACTIONS * (ends - starts)  # (N, 12, 9, 3)
    is_visible = _in_view(camera, points)
    if not is_visible.any():
        return
    pixels = np.zeros((*is_visible.shape, 2), np.int32)
    pixels[is_visible] = (camera.project(points[is_visible]) - top_left).round()

    visible_boxes = np.flatnonzero(is_visible.any(axis=(1, 2)))
    for index in visible_boxes[::-1]:
        _draw_box(canvas, boxes[index], pixels[index], is_visible[index])


def _draw_box(canvas: NDArray, box: DrawnBox, pixels: NDArray, is_visible: NDArray) -> None:
    """Draw one box from the (12, 9, 2) pixels along its edges, of which (12, 9) tells the visible ones."""
    edges = [edge[visible] for edge, visible in zip(pixels, is_visible, strict=True) if visible.any()]
    thickness = 2 if box.is_bold else 1
    cv2.polylines(canvas, edges, isClosed=False, color=box.bgr, thickness=thickness, lineType=cv2.LINE_AA)
