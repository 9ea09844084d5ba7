"""Map one frame's obstacles, free space and visibility."""

from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import NamedTuple

import cv2
import numba
import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.frame import NO_POINTS, Finding, Frame, SensorHealth, move_points
from hyperdum_ros.rotations import rigid
from hyperdum_ros.scene.beams import Beams, trace_beams
from hyperdum_ros.scene.free_space import SEEN_FREE, SOLID, mark_free_space
from hyperdum_ros.scene.ground import Ground, estimate_ground, packed
from hyperdum_ros.scene.obstacles import CELL_M, REACH_M, SIDE, Occupancy, find_occupancy
from hyperdum_ros.scene.outlines import outline_obstacles
from hyperdum_ros.scene.own_body import OwnBody
from hyperdum_ros.scene.visibility import measure_visibility
from hyperdum_ros.scene_types import FREE, OCCUPIED, UNSEEN, Grid, Obstacle, Scene, Sight
from hyperdum_ros.sensors.probe import probe_frame

# With no height given, the vehicle is taken to need the larger of these.
MIN_CLEARANCE_M = 2.5
CLEARANCE_OVER_LIDAR_M = 0.5
GROUND_FROM_GRID = rigid(np.eye(3), [-REACH_M, -REACH_M, 0])
GRID_VALUES = np.array([{SEEN_FREE: FREE, SOLID: OCCUPIED}.get(state, UNSEEN) for state in range(256)], np.int8)


class Survey(NamedTuple):
    """What a frame's scans show, whichever of them turn out to be trusted. It needs nothing of the network."""

    frame: Frame
    ground: Ground
    findings: Mapping[str, Finding]
    lidars: dict[str, Beams]  # by topic
    is_snowing: bool  # by the findings
    occupancy: Occupancy


def map_scene(
    frame: Frame,
    ground: Ground,
    sensors: Mapping[str, SensorHealth],
    findings: Mapping[str, Finding],
    clearance_m: float = 0.0,
    has_outline: bool = False,
    own_body: OwnBody | None = None,
) -> Scene:
    """Return what stands above the road, and where it is free. With no scan, all is unknown.

    Every lidar shows obstacles, but only trusted beams show free space.

    Args:
        frame: The frame as it was measured, and not the flattened one.
        ground: The road's surface in that frame.
        sensors: The lidars' health, by topic.
        findings: What the checks have found wrong with them in this frame, by topic.
        clearance_m: The height above the road that the vehicle needs, or 0 to take it from the lidars' mounts.
        has_outline: Whether the returns from the vehicle's own body have been dropped already.
        own_body: Where the drive's earlier frames have shown that body. Without it, this frame is taken as the first.
    """
    return complete_scene(survey_scans(frame, ground, findings, clearance_m, has_outline, own_body), sensors)


def survey_scans(
    frame: Frame,
    ground: Ground,
    findings: Mapping[str, Finding],
    clearance_m: float,
    has_outline: bool,
    own_body: OwnBody | None,
) -> Survey:
    """Do the first half of `map_scene`, which finds where things stand."""
    scans = {topic: packed(scan) for topic, scan in frame.scans.items() if scan is not None}
    origins = np.reshape([frame.origin(topic) for topic in scans], (-1, 3))
    mounts_m = (origins[:, 2] - ground.height_at(origins)).astype(float).tolist()
    clearance_m = clearance_m or max([MIN_CLEARANCE_M, *(mount_m + CLEARANCE_OVER_LIDAR_M for mount_m in mounts_m)])
    lidars = {
        topic: trace_beams(scans[topic], ground.flat_scans[topic], origin, mount_m, clearance_m)
        for topic, origin, mount_m in zip(scans, origins, mounts_m, strict=True)
    }
    if not has_outline:
        own_body = own_body or OwnBody()
        lidars = {
            topic: own_body.remove((topic, frame.frame_id), beams, has_fault=topic in findings)
            for topic, beams in lidars.items()
        }
    is_snowing = _reports_precipitation(findings, lidars)
    return Survey(frame, ground, findings, lidars, is_snowing, find_occupancy(list(lidars.values()), is_snowing))


def complete_scene(survey: Survey, sensors: Mapping[str, SensorHealth]) -> Scene:
    """Do the second half of `map_scene`, which depends on the lidars' health."""
    frame, ground, findings, lidars, is_snowing, occupancy = survey
    if not is_snowing and _reports_precipitation(sensors, lidars):
        occupancy = find_occupancy(list(lidars.values()), is_snowing=True)

    ground_from_frame = np.eye(4) if frame.ground_from_frame is None else frame.ground_from_frame
    frame_from_ground = frame.frame_from_ground
    space = np.zeros((SIDE, SIDE), np.uint8)
    sights = []
    clouds = []
    for (topic, beams), returns in zip(lidars.items(), occupancy.returns, strict=True):
        trusted_m = _trusted_m(sensors.get(topic), findings.get(topic))
        sight_m = mark_free_space(space, beams, returns, trusted_m, ground.near_plane)
        sights.append(Sight(rigid(np.eye(3), -beams.origin) @ ground_from_frame, sight_m))
        clouds.append(_take(packed(frame.clouds[topic]), returns))
    outlines = outline_obstacles(occupancy, space)

    points = clouds[0] if len(clouds) == 1 else np.concatenate([NO_POINTS, *clouds])
    return Scene(
        obstacle_points=points if frame.ground_from_frame is None else move_points(points, frame_from_ground),
        obstacles=_obstacles(*outlines, ground, frame_from_ground),
        grid=Grid(cv2.LUT(space, GRID_VALUES), CELL_M, frame_from_ground @ GROUND_FROM_GRID),
        visibility_m=measure_visibility(space, ground_from_frame),
        sights=tuple(sights),
    )


def warm_up_scene() -> None:
    """Load the compiled kernels, so that the first frames do not wait for them."""
    frame = probe_frame(cameras=0)
    map_scene(frame, estimate_ground(frame), sensors={}, findings={})


def _reports_precipitation(reports: Mapping[str, Finding | SensorHealth], lidars: Iterable[str]) -> bool:
    return any(topic in reports and reports[topic].fault == "precipitation" for topic in lidars)


def _trusted_m(health: SensorHealth | None, finding: Finding | None) -> NDArray:
    """Return how far a lidar's beams are trusted, in equal sectors of bearing. An unlocated fault leaves none."""
    if finding and finding.trusted_m:
        return np.array(finding.trusted_m)
    is_trusted = finding is None and health is not None and health.state == "ok"
    return np.array([np.inf if is_trusted else 0.0])


@numba.njit(cache=True, nogil=True)
def _take(points: NDArray, indices: NDArray) -> NDArray:
    """Return `points[indices]`, which NumPy takes several times as long for."""
    taken = np.empty((len(indices), 3), np.float32)
    for position in range(len(indices)):
        i = indices[position]
        taken[position, 0] = points[i, 0]
        taken[position, 1] = points[i, 1]
        taken[position, 2] = points[i, 2]
    return taken


def _obstacles(
    vertices: NDArray, starts: NDArray, heights_m: NDArray, ground: Ground, frame_from_ground: NDArray
) -> list[Obstacle]:
    """Return the outlines that `outline_obstacles` gives, as obstacles in the frame."""
    on_road = move_points(np.column_stack([vertices, ground.height_at(vertices)]), frame_from_ground)
    corners = on_road[:, :2]
    outlines = [corners[start:end] for start, end in pairwise(starts.tolist())]
    return list(map(Obstacle, outlines, heights_m.tolist(), on_road[starts[:-1], 2].tolist()))
