"""Draw a result for RViz, in standard markers."""

import math
import struct
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.frame import INSIDE_90, NO_POINTS, Detection, Result, SensorHealth, Track
from hyperdum_ros.messages.cdr import LENGTH, PREFIX_BYTES, pack_string, padding_before_float, padding_before_length
from hyperdum_ros.messages.names import sensor_names
from hyperdum_ros.messages.palette import CLASS_RGB, OTHER_RGB, STATE_RGB, shown
from hyperdum_ros.messages.typestore import Packed, serialised
from hyperdum_ros.rotations import yaw_quaternion
from hyperdum_ros.scene_types import Obstacle

# The values of Marker.type and Marker.action.
ARROW = 0
CUBE = 1
CYLINDER = 3
LINE_LIST = 5
TEXT = 9
ADD = 0
DELETE_ALL = 3

# Runs of a Marker's fields, in CDR.
ID_TYPE_AND_ACTION = struct.Struct("<3i")
POSE_TO_POINT_COUNT = struct.Struct("<7d3d4fiI?3xI")  # pose, scale, color, lifetime, frame_locked, number of points
EMPTY_STRING = pack_string("") + bytes(3)  # with the padding after it
EMPTY_LIST = LENGTH.pack(0)
ZERO_STAMP = bytes(8)
NO_TEXTURE = ZERO_STAMP + EMPTY_STRING + EMPTY_STRING + EMPTY_LIST  # a CompressedImage
BEFORE_TEXT = EMPTY_LIST + EMPTY_STRING + NO_TEXTURE + EMPTY_LIST  # colors, texture_resource, texture, uv_coordinates
AFTER_TEXT = EMPTY_STRING + EMPTY_STRING + EMPTY_LIST + bytes(1)  # mesh_resource, mesh_file, and a flag for the mesh

LIFETIME_S = 1  # so that the last boxes do not outlive the node
WHITE_RGB = (255, 255, 255)
TEXT_HEIGHT_M = 0.9
THIN_M = 0.05  # the thickness of a flat shape
MIN_VARIANCE_M2 = 1e-6
ARROW_WIDTH_M = 0.25
OUTLINE_RGB = (251, 191, 120)
OUTLINE_WIDTH_M = 0.08
MIN_ARROW_SPEED_M_S = 0.5  # a slower track gets no arrow

# Each sensor's uncertainty is shown as a gauge, up in the air and clear of the densest returns.
FIRST_GAUGE_M = (-2.0, -13.0, 9.0)
GAUGE_LENGTH_M = 7.0
GAUGE_WIDTH_M = 0.6
GAUGE_SPACING_M = 1.8

# A fault's cause stands to the right of its gauge.
CAUSE_OFFSET_M = 10.0
CAUSE_SCALE_M = (0.2, 0, 0.6)  # RViz takes x as the width of a space, and z as the text's height
CAUSE_LINE_CHARACTERS = 44


class MarkerShape(NamedTuple):
    """What differs from one marker to the next."""

    namespace: str
    type: int
    pose: tuple[float, ...]  # the position, and then the quaternion
    scale_m: tuple[float, float, float]
    rgb: tuple[int, int, int]
    alpha: float = 1.0
    text: str = ""
    points: NDArray = NO_POINTS  # (N, 3)
    action: int = ADD


CLEAR_ALL = MarkerShape("", ARROW, (0,) * 7, (0, 0, 0), (0, 0, 0), alpha=0, action=DELETE_ALL)


def marker_array(head: Any, result: Result) -> Packed:
    """Return a serialised MarkerArray of the detections, the tracks, each sensor's gauge and the obstacles' outlines.

    It starts by clearing the last one. RViz applies a whole array before it draws, so nothing flickers.
    """
    shapes = [CLEAR_ALL]
    for detection in shown(result.detections):
        shapes.extend(_detection_shapes(detection))
    for track in shown(result.tracks):
        shapes.extend(_track_shapes(track))
    names = sensor_names(result.sensors)
    for row, (topic, health) in enumerate(result.sensors.items()):
        shapes.extend(_gauge_shapes(row, names[topic], health))
    obstacles = result.scene.obstacles if result.scene else []
    if obstacles:
        ends = _outline_segments(obstacles).reshape(-1, 3)
        line_scale_m = (OUTLINE_WIDTH_M, 0, 0)
        shapes.append(MarkerShape("obstacles", LINE_LIST, _pose((0, 0, 0)), line_scale_m, OUTLINE_RGB, points=ends))
    return Packed("visualization_msgs/msg/MarkerArray", _pack_markers(head, shapes))


def _outline_segments(obstacles: Sequence[Obstacle]) -> NDArray:
    """Return the (N, 2, 3) ends of every edge of the outlines, on the road."""
    counts = np.array([len(obstacle.outline) for obstacle in obstacles])
    road_z = np.repeat([obstacle.road_z + THIN_M for obstacle in obstacles], counts)
    corners = np.column_stack([np.concatenate([obstacle.outline for obstacle in obstacles]), road_z])
    following = np.arange(1, len(corners) + 1)
    following[counts.cumsum() - 1] -= counts  # an outline's last corner leads back to its first
    return np.stack([corners, corners[following]], axis=1)


def _pack_markers(head: Any, shapes: Sequence[MarkerShape]) -> bytes:
    """Write a MarkerArray straight as CDR. Making an object for each of its parts would take several times as long."""
    header = serialised(head)
    data = bytearray(header[:PREFIX_BYTES] + LENGTH.pack(len(shapes)))
    header = header[PREFIX_BYTES:] + padding_before_length(len(header))
    for marker_id, shape in enumerate(shapes):
        data += padding_before_length(len(data)) + header + pack_string(shape.namespace)
        data += padding_before_length(len(data)) + ID_TYPE_AND_ACTION.pack(marker_id, shape.type, shape.action)

        red, green, blue = shape.rgb
        colour = (red / 255, green / 255, blue / 255, shape.alpha)
        lifetime = (LIFETIME_S if shape.action == ADD else 0, 0)
        data += padding_before_float(len(data))
        data += POSE_TO_POINT_COUNT.pack(*shape.pose, *shape.scale_m, *colour, *lifetime, False, len(shape.points))
        if len(shape.points):
            data += padding_before_float(len(data))
            data += np.ascontiguousarray(shape.points, "<f8").data

        data += BEFORE_TEXT + pack_string(shape.text)
        data += padding_before_length(len(data)) + AFTER_TEXT
    return bytes(data)


def _pose(position: Sequence[float], yaw: float = 0.0, orientation: Sequence[float] | None = None) -> tuple[float, ...]:
    """Return the numbers of a pose that is rotated by `yaw`, or by the quaternion `orientation` if that is given."""
    return *position, *(orientation or yaw_quaternion(yaw))


def _detection_shapes(detection: Detection) -> Iterator[MarkerShape]:
    """Yield a detection's box, the label above it, and its centre's 90% ellipse on top of it."""
    name, score = detection.best
    rgb = CLASS_RGB.get(name, OTHER_RGB)
    box_pose = _pose(detection.center, detection.yaw, detection.orientation)
    yield MarkerShape("boxes", CUBE, box_pose, detection.size, rgb, alpha=0.5)

    x, y, z = detection.center
    top = z + detection.size[2] / 2
    yield _text_shape("labels", (x, y, top + TEXT_HEIGHT_M), rgb, f"{name}:{score:.2f}")

    major_m, minor_m, yaw = _ellipse(detection.covariance)
    yield MarkerShape("ellipses", CYLINDER, _pose((x, y, top), yaw), (major_m, minor_m, THIN_M), WHITE_RGB, alpha=0.8)


def _track_shapes(track: Track) -> Iterator[MarkerShape]:
    """Yield a track's faint box, its id, and an arrow to where it will be in a second."""
    name, _ = track.best
    rgb = CLASS_RGB.get(name, OTHER_RGB)
    yield MarkerShape("tracks", CUBE, _pose(track.center, track.yaw, track.orientation), track.size, rgb, alpha=0.2)

    x, y, z = track.center
    top = z + track.size[2] / 2
    yield _text_shape("tracks", (x, y, top + 2 * TEXT_HEIGHT_M), WHITE_RGB, f"#{track.id}")

    along_x, along_y = track.velocity
    speed_m_s = math.hypot(along_x, along_y)
    if speed_m_s >= MIN_ARROW_SPEED_M_S:
        arrow_pose = _pose((x, y, top), math.atan2(along_y, along_x))
        yield MarkerShape("tracks", ARROW, arrow_pose, (speed_m_s, ARROW_WIDTH_M, ARROW_WIDTH_M), WHITE_RGB)


def _gauge_shapes(row: int, name: str, health: SensorHealth) -> Iterator[MarkerShape]:
    """Yield a gauge's background, the bar that fills it as uncertainty rises, its caption and any cause."""
    x, y, z = FIRST_GAUGE_M
    x -= GAUGE_SPACING_M * row
    yield MarkerShape("gauges", CUBE, _pose((x, y, z)), (GAUGE_WIDTH_M, GAUGE_LENGTH_M, THIN_M), OTHER_RGB, alpha=0.4)

    rgb = STATE_RGB[health.state]
    bar_m = max(health.uncertainty * GAUGE_LENGTH_M, THIN_M)
    bar_centre = (x, y + (GAUGE_LENGTH_M - bar_m) / 2, z + THIN_M)
    yield MarkerShape("gauges", CUBE, _pose(bar_centre), (GAUGE_WIDTH_M, bar_m, 2 * THIN_M), rgb)

    caption_position = (x + 0.7, y, z + 0.4)
    yield _text_shape("gauges", caption_position, rgb, f"{name}:{health.fault or health.state}")
    if health.cause:
        text = textwrap.fill(health.cause, CAUSE_LINE_CHARACTERS)
        yield MarkerShape("causes", TEXT, _pose((x, y - CAUSE_OFFSET_M, z)), CAUSE_SCALE_M, rgb, text=text)


def _text_shape(namespace: str, position: tuple[float, ...], rgb: tuple[int, int, int], text: str) -> MarkerShape:
    return MarkerShape(namespace, TEXT, _pose(position), (0, 0, TEXT_HEIGHT_M), rgb, text=text)


def _ellipse(covariance: tuple[float, float, float]) -> tuple[float, float, float]:
    """Return the major and minor diameters of the 90% ellipse, and the yaw of the major one."""
    xx, xy, yy = covariance
    # The covariance's eigenvalues are mean ± spread.
    mean = (xx + yy) / 2
    spread = math.hypot((xx - yy) / 2, xy)
    yaw = math.atan2(2 * xy, xx - yy) / 2
    return _diameter_m(mean + spread), _diameter_m(mean - spread), yaw


def _diameter_m(variance_m2: float) -> float:
    return 2 * math.sqrt(INSIDE_90 * max(variance_m2, MIN_VARIANCE_M2))
