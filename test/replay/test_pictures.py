"""The report's pictures and charts."""

import numpy as np
import pytest
from support import CAMERA, LIDAR, frames_of

from hyperdum_ros.data.corruptions.injection import Injection
from hyperdum_ros.data.drives import open_bag
from hyperdum_ros.data.simulation import CAMERA as SIMULATED_CAMERA
from hyperdum_ros.frame import Image
from hyperdum_ros.replay.frame_reader import FrameReader
from hyperdum_ros.replay.job import Job
from hyperdum_ros.replay.report import charts
from hyperdum_ros.replay.report.camera_view import CLOSE_UP_SIZE, draw_close_up
from hyperdum_ros.replay.report.pictures import DrawnBox
from hyperdum_ros.settings import Settings

BLUE_CHANNEL = 0
RED_CHANNEL = 2


def test_a_frame_is_read_again_with_its_frozen_sensor_as_it_was_then(demo_bag, records, tmp_path):
    frames = frames_of(records)
    fault = Injection("frozen", sensor="lidar", from_s=0.05, to_s=0.35)
    scan_index_by_frame = {0: 0, 3: 1, 4: 4}  # before the fault, during it and after it
    with open_bag(demo_bag) as bag:
        reader = FrameReader(bag, Job(demo_bag, tmp_path, Settings(), faults=(fault,)), min_image_width=384)
        for index, scan_index in scan_index_by_frame.items():
            frame = reader.read(index / 10, frames[index].stamp_ns)
            np.testing.assert_array_equal(frame.scans[LIDAR], frames[scan_index].scans[LIDAR])
            np.testing.assert_array_equal(frame.images[CAMERA].pixels, frames[index].images[CAMERA].pixels)


def image_with_blue_mark(width, height, point):
    """Return a black image with a small blue square where a (3,) point projects."""
    camera = SIMULATED_CAMERA.resized(width, height)
    column, row = camera.project(point[None])[0].round().astype(int)
    radius = width // 1000
    pixels = np.zeros((height, width, 3), np.uint8)
    pixels[row - radius : row + radius + 1, column - radius : column + radius + 1, BLUE_CHANNEL] = 255
    return Image(pixels, camera)


@pytest.mark.parametrize(("width", "height"), [(96, 36), (3840, 1440)])
@pytest.mark.parametrize("position_m", [(12, 0), (45, 5), (20, -11)])
def test_a_close_up_has_its_outline_around_the_object(width, height, position_m):
    box = np.array([*position_m, 1, 1, 2, 2, 0])
    image = image_with_blue_mark(width, height, box[:3])
    canvas = draw_close_up([image], [DrawnBox(box, rgb=(255, 0, 0))])

    canvas_height, canvas_width, _ = canvas.shape
    assert (canvas_width, canvas_height) == CLOSE_UP_SIZE
    mark = np.argwhere(canvas[..., BLUE_CHANNEL] > 100)
    outline = np.argwhere(canvas[..., RED_CHANNEL] > 100)
    outline_centre = (outline.min(axis=0) + outline.max(axis=0)) / 2
    np.testing.assert_allclose(mark.mean(axis=0), outline_centre, atol=5)


@pytest.mark.parametrize("seed", range(3))
def test_a_close_up_always_shows_its_box(seed):
    image = Image(np.zeros((90, 160, 3), np.uint8), SIMULATED_CAMERA.resized(160, 90))
    centres = np.random.default_rng(seed).uniform((5, -40, -10), (45, 40, 20), (40, 3))
    close_ups = [draw_close_up([image], [DrawnBox(np.r_[centre, 1, 1, 2, 0], (255, 0, 0))]) for centre in centres]
    drawn = [canvas for canvas in close_ups if canvas is not None]
    assert drawn
    assert all(canvas[..., RED_CHANNEL].any() for canvas in drawn)


def test_a_chart_keeps_nothing_of_the_previous_drive():
    axes = charts._cleared_axes("By class", "recall", "precision")
    axes.plot([0, 1], [1, 0], label="car")
    axes.legend()
    again = charts._cleared_axes("By class", "recall", "precision")
    assert again is axes
    assert not again.lines
    assert again.get_legend() is None
