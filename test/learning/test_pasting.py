"""Real objects and masked images, from their files to what training sees."""

import json
from dataclasses import replace

import cv2
import laspy
import numpy as np
import pytest
from PIL import Image

from hyperdum_ros.errors import InputError
from hyperdum_ros.learning.training import masked_images
from hyperdum_ros.learning.training.cutouts import CutoutBank, make_cutout
from hyperdum_ros.learning.training.examples import simulated_examples
from hyperdum_ros.learning.training.masked_images import cut_out_people, read_masked_images, sample_masked
from hyperdum_ros.learning.training.object_files import read_objects
from hyperdum_ros.learning.training.sphere_raycast import beam_pattern, scan_spheres
from hyperdum_ros.learning.training.synthetic_objects import SyntheticObjects
from hyperdum_ros.learning.training.targets import BACKGROUND, CAMERA_CLASS
from hyperdum_ros.settings import Settings
from hyperdum_ros.tasks.detection.boxes import containing_box
from hyperdum_ros.tasks.detection.history import MIN_HEIGHT_M
from hyperdum_ros.tasks.detection.layout import Layout

LAYOUT = Layout()
VAN_SIZE = np.array([4.0, 2.0, 2.0])
ORIGIN = np.array([0, 0, 1.8])
BEAM_SLOPES = np.linspace(-0.3, 0.06, 19)


def rear_of_van():
    """Return the dense points of the rear of a van that drives away from the lidar, from the bottom of its box."""
    y, z = np.meshgrid(np.linspace(-1, 1, 33), np.linspace(0, 2, 33))
    return np.c_[np.full(y.size, -2), y.ravel(), z.ravel()]


def scan_of_yard():
    """Return a lidar's returns from level ground and from a round wall 30 m away."""
    azimuth, slope = (grid.ravel() for grid in np.meshgrid(np.linspace(-1, 1, 667), BEAM_SLOPES))
    range_m = np.minimum(ORIGIN[2] / np.maximum(-slope, 1e-6), 30)
    return (ORIGIN + range_m[:, None] * np.c_[np.cos(azimuth), np.sin(azimuth), slope]).astype(np.float32)


class TestAVanTwelveMetresAhead:
    BOX = np.array([12, 0, 1, *VAN_SIZE, 0])

    def cast(self, points):
        spheres = make_cutout(rear_of_van(), VAN_SIZE, 0, 0, "car").spheres + np.array([12, 0, 0, 0, 0])
        is_unoccluded = np.ones(len(points), bool)
        beams = beam_pattern(scan_of_yard() - ORIGIN)
        hits, is_return = scan_spheres(points, is_unoccluded, ORIGIN, beams, spheres, self.BOX, 0.0, 0.5)
        return hits[is_return], is_unoccluded

    def test_its_returns_lie_on_its_rear_and_on_the_scans_own_beams(self):
        returns, _ = self.cast(scan_of_yard())
        assert np.abs(returns[:, 0] - 10).mean() < 0.02
        slopes = (returns[:, 2] - ORIGIN[2]) / returns[:, 0]
        assert np.abs(slopes[:, None] - BEAM_SLOPES).min(1).max() < 1e-3

    def test_it_has_as_many_returns_as_its_shadow_takes(self):
        returns, is_unoccluded = self.cast(scan_of_yard())
        assert len(returns) == pytest.approx(np.sum(~is_unoccluded), rel=0.12)

    def test_its_shadow_is_where_geometry_puts_it(self):
        points = scan_of_yard()
        _, is_unoccluded = self.cast(points)
        at_rear = ORIGIN + (points - ORIGIN) * 10 / points[:, :1]
        outside_m = np.maximum(np.abs(at_rear[:, 1]), np.abs(at_rear[:, 2] - 1)) - 1
        assert not is_unoccluded[(outside_m < -0.05) & (points[:, 0] > 10.2)].any()
        assert is_unoccluded[(outside_m > 0.1) | (points[:, 0] < 9.8)].all()

    def test_a_wall_before_its_left_half_hides_that_half(self):
        points = scan_of_yard()
        at_wall = ORIGIN + (points - ORIGIN) * 4 / points[:, :1]
        returns, _ = self.cast(np.where(points[:, 1:2] > 0, at_wall, points).astype(np.float32))
        assert -1.1 < returns[:, 1].min() < -0.9
        assert returns[:, 1].max() < 0.05

    def test_it_is_not_set_down_where_something_stands(self):
        post = np.array([[12, 0, 0.5], [12, 0, 1], [12, 0, 1.5]], np.float32)
        returns, is_unoccluded = self.cast(np.r_[scan_of_yard(), post])
        assert not len(returns)
        assert is_unoccluded.all()


def test_a_pasted_cutout_shows_the_lidar_the_side_that_was_seen():
    example = next(simulated_examples(1, LAYOUT))
    example = replace(example, boxes=example.boxes[:0], classes=example.classes[:0])
    library = SyntheticObjects(LAYOUT, [make_cutout(rear_of_van(), VAN_SIZE, 0, 0, "car")])
    vans = 0
    for seed in range(6):
        changed, _ = library.add_to(example, np.array([18.0, 0]), 10, np.random.default_rng(seed))
        for box in changed.boxes[changed.classes == 0]:
            x, y, _ = box[:3] - example.origin
            assert np.cos(box[6] - np.arctan2(y, x)) == pytest.approx(1)
            vans += np.any(containing_box(changed.points, box[None], 0.1) == 0)
    assert vans > 6


def test_pasted_objects_leave_no_lower_points_in_the_history_than_real_ones():
    example = replace(next(simulated_examples(1, LAYOUT)), history=np.ones((1, 3), np.float32))
    library = SyntheticObjects(LAYOUT, [make_cutout(rear_of_van(), VAN_SIZE, 0, 0, "car")])
    changed, _ = library.add_to(example, np.array([18.0, 0]), 10, np.random.default_rng(0))
    assert len(changed.history) > 20
    assert changed.history[:, 2].min() >= MIN_HEIGHT_M


def test_a_sparse_cutout_is_not_drawn_close_by():
    bank = CutoutBank([make_cutout(rear_of_van()[::29], VAN_SIZE, 0, 0, "car")])
    assert bank.draw(8, np.random.default_rng(0)) is None
    assert bank.draw(45, np.random.default_rng(0))


class TestAnObjectDatabase:
    ROWS = (["Van", 1089, 0, 12, 4, 2, 2, np.pi / 2], ["bollard", 20, 9, 0, 1, 1, 1, 0])

    @pytest.fixture
    def folder(self, tmp_path):
        van = rear_of_van()[:, [1, 0, 2]]  # it is to the lidar's left
        cloud = laspy.create(point_format=0)
        cloud.xyz = np.r_[van, van[:20] / 4]
        cloud.write(tmp_path / "objects.laz")
        (tmp_path / "objects.json").write_text(json.dumps(self.ROWS))
        return tmp_path

    @pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
    def test_objects_get_the_models_classes_and_their_own_frames(self, folder, encoding):
        (folder / "objects.json").write_text(json.dumps(self.ROWS), encoding)
        van, bollard = read_objects([folder], LAYOUT, Settings())
        assert (van.label, bollard.label) == ("car", "other")
        assert van.aspect_rad == pytest.approx(0)
        np.testing.assert_allclose(van.spheres[:, 0], -2, atol=0.05)

    @pytest.mark.parametrize(
        ("table", "message"),
        [
            ("[[", "JSON list of rows"),
            ('{"car": 1}', "JSON list of rows"),
            ('[["car", 5]]', "JSON list of rows"),
            ('[["car", 1109, 0, 12, 400, 180, 150, 0]]', "Row 1 .* in metres"),
            ('[["car", 1000, 0, 12, 4, 2, 2, 0]]', "lists 1,000 points"),
        ],
    )
    def test_a_wrong_table_is_refused(self, folder, table, message):
        (folder / "objects.json").write_text(table)
        with pytest.raises(InputError, match=message):
            read_objects([folder], LAYOUT, Settings())

    def test_a_truncated_cloud_is_refused(self, folder):
        cloud = folder / "objects.laz"
        cloud.write_bytes(cloud.read_bytes()[:400])
        with pytest.raises(InputError, match=r"objects\.laz"):
            read_objects([cloud], LAYOUT, Settings())


class TestMaskedImages:
    @pytest.fixture
    def folder(self, tmp_path):
        """One image of a white person on black."""
        mask = np.zeros((360, 480), np.uint8)
        mask[130:250, 200:240] = 9
        cv2.imwrite(tmp_path / "0001.mask.png", mask)
        cv2.imwrite(tmp_path / "0001.front.png", np.where(mask, 255, 0).astype(np.uint8))
        return tmp_path

    def test_targets_lie_on_the_pixels_of_their_class(self, folder, monkeypatch):
        monkeypatch.setattr(masked_images, "NIGHT_SHARE", 0)
        (image,) = read_masked_images([folder], {9: "person"}, LAYOUT)
        for seed in range(8):
            pixels, targets = sample_masked(image, LAYOUT, np.random.default_rng(seed))
            brightness = cv2.resize(pixels.mean(2), (48, 12), interpolation=cv2.INTER_AREA)
            is_person = targets[CAMERA_CLASS] == LAYOUT.classes.index("pedestrian") + 1
            assert np.median(brightness[is_person]) > np.median(brightness[targets[CAMERA_CLASS] == BACKGROUND]) + 60

    def test_a_mask_with_a_palette_reads_as_its_indices(self, folder):
        (plain,) = read_masked_images([folder], {9: "person"}, LAYOUT)
        mask = Image.open(folder / "0001.mask.png").convert("L")
        mask.putpalette(np.random.default_rng(0).bytes(768))
        mask.save(folder / "0001.mask.png")
        (coloured,) = read_masked_images([folder], {9: "person"}, LAYOUT)
        np.testing.assert_array_equal(coloured.classes, plain.classes)

    def test_a_person_is_cut_out(self, folder):
        sprites = cut_out_people(read_masked_images([folder], {9: "person"}, LAYOUT), LAYOUT)
        assert [sprite.shape for sprite in sprites["pedestrian"]] == [(120, 40, 4)]

    @pytest.mark.parametrize(("names", "message"), [({}, "--mask-class"), ({9: "tree"}, "'tree' is none of")])
    def test_names_that_teach_nothing_are_refused(self, folder, names, message):
        with pytest.raises(InputError, match=message):
            read_masked_images([folder], names, LAYOUT)

    def test_a_mask_of_colours_is_refused(self, folder):
        cv2.imwrite(folder / "0001.mask.png", np.zeros((360, 480, 3), np.uint8))
        with pytest.raises(InputError, match="one value from 0 to 255"):
            read_masked_images([folder], {9: "person"}, LAYOUT)

    def test_a_mask_without_its_image_is_refused(self, folder):
        (folder / "0001.front.png").unlink()
        with pytest.raises(InputError, match="needs one image"):
            read_masked_images([folder], {9: "person"}, LAYOUT)
