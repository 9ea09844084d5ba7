"""What one sensor might have seen on another rig and at another hour, nominal or faulty. The gates learn from these."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from hyperdum_ros.data.corruptions import Corruption
from hyperdum_ros.frame import ASSUMED_ORIGIN
from hyperdum_ros.learning.training import augment, camera_rigs, lidar_rigs, simulated_lidars
from hyperdum_ros.learning.training.conditions import at_dusk, at_night, in_low_sun
from hyperdum_ros.learning.training.examples import Example, RadarCloud
from hyperdum_ros.learning.training.lidar_rigs import LidarScan
from hyperdum_ros.tasks.detection.range_images import (
    COUNT,
    FEW_RETURNS,
    NEAREST,
    SECTORS,
    SHORTFALL,
    make_range_image,
    radar_range_image,
)

DUSK_SHARE = 0.15  # of images that are not at night
LOW_SUN_SHARE = 0.08
KNOWN_USUAL_SHARE = 0.85  # of scans, which come after the lidar's usual returns have been learned
KNOWN_ORIGIN_SHARE = 0.75  # of lidars, whose mount is known
MIN_NOMINAL_SHARE = 0.6  # of the usual returns, which a nominal scan has at least
USUAL_STRIDE = 7  # the usual returns are only counts, so every seventh ray of a dense scan gives them well enough

# The changes of a pixel, in grey levels, at which it begins to count as corrupted and at which it counts fully.
CHANGE_GREYS = (2, 3)
CHANGE_GREYS_BY_FAULT = {"glare": (20, 60), "overexposure": (10, 45), "raindrops": (8, 20)}
CHANGE_OF_CELL = (0.02, 0.1)  # the same for the mean change of the cells in a column of a range image
OVEREXPOSED_GREYS = (110, 220)  # the same for the brightness of an overexposed pixel
RAINDROP_REACH_PX = 11  # the view between drops that are this close is spoilt too
SEAM_GREYS = 3  # the mean step between two rows that a tear must add to be seen
SEAM_REACH_PX = 25
# At their faintest, these faults are within what nominal sensors do, so they count for less below mild severity.
GRADUAL_FAULTS = ("underexposure", "overexposure", "blur", "noise", "compression", "glare", "jitter")
SHARE_BY_SEVERITY = ((0.12, 0.3, 0.33), (0, 0.4, 1))
# A lidar may be built without some beams or sectors, so only its usual returns can reveal these faults.
REMOVING_FAULTS = ("lost_beams", "blocked_sector", "cut_short")
MIN_RADAR_TARGETS = 150  # among fewer, false ones do not stand out


@dataclass(frozen=True)
class Observation:
    image: NDArray  # a camera's cylindrical image, or a lidar's or radar's range image
    corrupted: NDArray  # (rows, columns) the share of each pixel or sector that a fault changed
    is_anomaly: bool = False  # whether that fault is a generic anomaly, and none of the library's


def random_camera_image(example: Example, rng: Generator, night: bool) -> NDArray:
    """Return one of the example's cylindrical images as another camera might have taken it."""
    camera = example.cameras[rng.integers(len(example.cameras))]
    if rng.random() < 0.6:
        camera = augment.reframe(camera, rng)
    pixels = augment.recolour(camera_rigs.in_plainer_scene(camera.pixels, rng), rng)
    is_dusk = not night and rng.random() < DUSK_SHARE
    if night:
        pixels = at_night(pixels, rng)
    elif is_dusk:
        pixels = at_dusk(pixels, rng)
    elif rng.random() < LOW_SUN_SHARE:
        pixels = in_low_sun(pixels, rng)
    return camera_rigs.through_random_camera(pixels, night or is_dusk, rng)


def observe_camera(clean: NDArray, fault: Corruption | None, rng: Generator, anomaly: bool = False) -> Observation:
    """Return a cylindrical image with the fault, or, if `anomaly`, with a generic anomaly of the fault's severity."""
    if fault is None:
        pixels = clean
        changed = np.zeros(clean.shape[:2], np.float32)
    elif anomaly:
        pixels = _add_image_anomaly(clean, fault.severity, rng)
        changed = _changed_pixels(clean, pixels, CHANGE_GREYS)
    else:
        pixels = fault.of_pixels(clean)
        changed = _corrupted_pixels(clean, pixels, fault)

    # A real fault happens in the camera's own image, which is then resampled.
    height, width = clean.shape[:2]
    zoom = rng.uniform(1, 1.15)
    matrix = np.eye(2, 3)
    if rng.random() < 0.7:
        offset = (1 - zoom) * rng.random(2) * (width, height)
        matrix = np.c_[zoom * np.eye(2), offset]
    return Observation(
        image=cv2.warpAffine(pixels, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE),
        corrupted=cv2.warpAffine(changed, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE),
        is_anomaly=anomaly,
    )


def _corrupted_pixels(clean: NDArray, pixels: NDArray, fault: Corruption) -> NDArray:
    """Return how far each pixel shows the fault, as (height, width) from 0 to 1."""
    changed = _changed_pixels(clean, pixels, CHANGE_GREYS_BY_FAULT.get(fault.kind, CHANGE_GREYS))
    if fault.kind == "raindrops":
        return cv2.dilate(changed, np.ones((RAINDROP_REACH_PX, RAINDROP_REACH_PX), np.uint8))
    if fault.kind == "torn":  # rows from another moment look nominal, except at their seams
        steps = _steps_between_rows(pixels)
        is_seam = steps > _steps_between_rows(clean) + SEAM_GREYS
        is_near_seam = np.convolve(is_seam, np.ones(SEAM_REACH_PX), "same") > 0
        is_filled_in = (steps == 0) & changed.any(1)
        return np.repeat((is_near_seam | is_filled_in)[:, None], pixels.shape[1], axis=1).astype(np.float32)
    if fault.kind == "overexposure":  # a night that is only made brighter has lost nothing
        changed *= _ramp(cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY), *OVEREXPOSED_GREYS)
    return changed * _share_at_severity(fault)


def _changed_pixels(clean: NDArray, pixels: NDArray, limits_greys: tuple[float, float]) -> NDArray:
    blue, green, red = cv2.split(cv2.absdiff(clean, pixels))
    return _ramp(np.maximum(np.maximum(blue, green), red), *limits_greys)


def _steps_between_rows(pixels: NDArray) -> NDArray:
    """Return each row's (height,) mean difference from the row above it."""
    return np.r_[0, cv2.absdiff(pixels[1:], pixels[:-1]).mean((1, 2))]


def _share_at_severity(fault: Corruption) -> float:
    return float(np.interp(fault.severity, *SHARE_BY_SEVERITY)) if fault.kind in GRADUAL_FAULTS else 1.0


def _ramp(values: NDArray, low: float, high: float) -> NDArray:
    """Return float32 values that rise from 0 at `low` to 1 at `high`."""
    return np.clip((values.astype(np.float32) - low) / (high - low), 0, 1)


def _add_image_anomaly(pixels: NDArray, severity: float, rng: Generator) -> NDArray:
    """Change a random region into something that no nominal camera shows, and that no fault of the library makes.

    This keeps the fault features from learning only the library's faults.
    """
    height, width = pixels.shape[:2]
    rows = rng.choice([1, 2, 3, 6])
    columns = rng.choice([1, 4, 8, 24])
    coarse_noise = rng.random((rows, columns))
    interpolation = int(rng.choice([cv2.INTER_NEAREST, cv2.INTER_CUBIC]))
    noise = cv2.resize(coarse_noise, (width, height), interpolation=interpolation)
    region_share = severity * rng.uniform(0.25, 1)
    in_region = noise >= np.quantile(noise, 1 - region_share)
    return np.where(in_region[..., None], _distort(pixels, severity, rng), pixels)


def _distort(pixels: NDArray, severity: float, rng: Generator) -> NDArray:
    """Return the whole image with one of seven distortions."""
    height, width = pixels.shape[:2]
    period = 3 + int(6 * severity)  # in pixels
    match rng.integers(7):
        case 0:  # one flat colour
            return np.full_like(pixels, rng.integers(256, size=3))
        case 1:  # low contrast
            return cv2.convertScaleAbs(pixels, alpha=0.3 * (1.1 - severity), beta=rng.uniform(40, 200))
        case 2:  # pixelated
            return cv2.resize(pixels[::period, ::period], (width, height), interpolation=cv2.INTER_NEAREST)
        case 3:  # one row, repeated
            return np.broadcast_to(pixels[rng.integers(height)], pixels.shape)
        case 4:  # upside down and shifted sideways
            return np.roll(pixels[::-1], rng.integers(width), axis=1)
        case 5:  # one to three channels inverted
            is_inverted = np.arange(3) <= rng.integers(3)
            return np.where(is_inverted, 255 - pixels, pixels)
        case _:  # dark lines
            divisor_by_row = np.where(np.arange(height) % period, 1, 4).astype(np.uint8)
            return pixels // divisor_by_row[:, None, None]


class LidarMoment(NamedTuple):
    """A nominal scan, and an earlier one of the same lidar, which stands for its usual returns."""

    scan: LidarScan
    earlier: LidarScan
    earlier_stride: int  # the earlier scan has only every n-th ray


def recorded_moment(scan: LidarScan, earlier: LidarScan, rng: Generator) -> LidarMoment:
    """Return two scans of one drive on the same random rig, each in surroundings of its own."""
    is_dense = len(scan.rays) >= lidar_rigs.DENSE_SCAN_POINTS
    stride = USUAL_STRIDE if is_dense else 1
    earlier = earlier._replace(rays=earlier.rays[::stride])
    rig_seed = int(rng.integers(2**31))
    scan = lidar_rigs.on_random_rig(scan, is_dense, np.random.default_rng(rig_seed))
    earlier = lidar_rigs.on_random_rig(earlier, is_dense, np.random.default_rng(rig_seed))
    if rng.random() < 0.3:  # the usual returns are an average, in which little of any one moment is left
        earlier = lidar_rigs.at_random_moment(earlier, rng)
    return LidarMoment(lidar_rigs.at_random_moment(scan, rng), earlier, stride)


def simulated_moment(rng: Generator) -> LidarMoment:
    """Return a random simulated lidar's scans of two random scenes."""
    lidar = simulated_lidars.random_lidar(rng)
    thinned = lidar._replace(directions=lidar.directions[::USUAL_STRIDE])
    return LidarMoment(simulated_lidars.cast_scan(lidar, rng), simulated_lidars.cast_scan(thinned, rng), USUAL_STRIDE)


def observe_lidar(moment: LidarMoment, fault: Corruption | None, rng: Generator, anomaly: bool = False) -> Observation:
    """Return the scan's range image, with the fault if one is given.

    If `anomaly`, returns go missing at random in place of the fault, which only the usual returns can reveal.
    """
    true_origin = moment.scan.origin
    is_origin_known = rng.random() < KNOWN_ORIGIN_SHARE
    origin = true_origin if is_origin_known else ASSUMED_ORIGIN + rng.normal(0, [0.8, 0.15, 0.2])

    only_removes = fault is not None and (anomaly or fault.kind in REMOVING_FAULTS)
    usual = None
    if only_removes or rng.random() < KNOWN_USUAL_SHARE:
        usual = moment.earlier_stride * make_range_image(moment.earlier.points, origin)[1]

    points = moment.scan.points
    nominal, nominal_returns = make_range_image(points, origin, usual)
    if usual is not None and nominal_returns.sum() < MIN_NOMINAL_SHARE * usual.sum():
        usual = nominal_returns  # a lidar that has lost so much of its view must never be taught as nominal
        nominal[SHORTFALL] = 0
    if fault is None:
        return Observation(nominal, np.zeros((1, SECTORS), np.float32))

    if anomaly:
        lost_share = 0.2 + 0.65 * fault.severity
        points = points.compress(rng.random(len(points)) > lost_share, axis=0)
    else:
        points = fault.of_points(points, true_origin)
    image, returns = make_range_image(points, origin, usual)
    if only_removes:
        return Observation(image, _emptied_sectors(returns, nominal_returns), is_anomaly=anomaly)
    return Observation(image, _changed_sectors(image, nominal) * _share_at_severity(fault))


def _emptied_sectors(returns: NDArray, nominal_returns: NDArray) -> NDArray:
    """Return how far each sector has lost its returns, as (1, SECTORS) from 0 to 1. A half counts as all."""
    return _ramp((nominal_returns - returns) / (nominal_returns + FEW_RETURNS), 0, 0.5)[None]


def _changed_sectors(image: NDArray, nominal: NDArray) -> NDArray:
    """Return how far a fault has changed the columns in each sector of a range image, as (1, SECTORS) from 0 to 1."""
    change_by_cell = np.abs(image[NEAREST:SHORTFALL] - nominal[NEAREST:SHORTFALL]).max(0).clip(max=1)
    cell_counts = np.count_nonzero(image[COUNT] + nominal[COUNT], axis=0)
    change_by_column = change_by_cell.sum(0) / np.maximum(cell_counts, 1)
    return _ramp(change_by_column, *CHANGE_OF_CELL).reshape(1, SECTORS, -1).mean(2)


def observe_radar(radar: RadarCloud, fault: Corruption | None, rng: Generator) -> Observation:
    """Return the range image of a random radar, with the fault if one is given and there are enough targets."""
    targets = _on_random_radar(radar, rng)
    origin = np.zeros(3)
    image, nominal_counts = radar_range_image(targets, origin)
    counts = nominal_counts
    if fault and len(targets) >= MIN_RADAR_TARGETS:
        image, counts = radar_range_image(fault.of_points(targets, origin), origin)
    changed = np.abs(counts - nominal_counts) / (np.maximum(counts, nominal_counts) + FEW_RETURNS)
    return Observation(image, changed[None].astype(np.float32))


def _on_random_radar(radar: RadarCloud, rng: Generator) -> NDArray:
    """Return (N, 3) targets around a radar that faces any way, and has another field of view, range and density."""
    x, y, z = (augment.vary_radar(radar, rng) - radar.origin).T
    range_scale = np.exp(rng.uniform(-0.3, 0.6))
    mirror = rng.choice([-1, 1])
    azimuth_scale = np.exp(rng.uniform(-0.9, 0.5))
    yaw = rng.uniform(-np.pi, np.pi)
    max_range_m = rng.uniform(40, 200)
    range_m = np.hypot(x, y) * range_scale
    azimuth = np.arctan2(y, x) * mirror * azimuth_scale + yaw
    return np.c_[range_m * np.cos(azimuth), range_m * np.sin(azimuth), z][range_m < max_range_m]
