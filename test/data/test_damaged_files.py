"""Whatever is wrong with a label file or a dataset's scan, it gives plausible values or an error that names it."""

import shutil
import struct

import laspy
import numpy as np
import pytest
from damage import damaged_bytes, damaged_text, readable_versions

from hyperdum_ros.data.datasets.laz import read_laz
from hyperdum_ros.data.datasets.nuscenes_tables import read_scenes
from hyperdum_ros.data.datasets.reading import reading
from hyperdum_ros.data.drives import find_drives, open_bag
from hyperdum_ros.data.labels.folders import FORMATS
from hyperdum_ros.errors import InputError
from hyperdum_ros.frame import Labels

LABELS = Labels(("car", "bus"), np.array([[10.5, 2, -0.8, 4.2, 1.8, 1.5, 0.3], [30, 4, 0, 12, 2.5, 3.2, 0]]))
POINTS = np.random.default_rng(0).uniform(-50, 50, (300, 3)).round(2)
VLR_COUNT_OFFSET = 100  # in the LAS header
POINTS_OFFSET_OFFSET = 96

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def assert_plausible(boxes):
    assert (np.abs(boxes) < 1e9).all()
    assert ((boxes[:, 3:6] >= 0) & (boxes[:, 3:6] <= 1000)).all()


@pytest.mark.parametrize("name", FORMATS)
def test_a_label_file(name, tmp_path):
    label_format = FORMATS[name]
    file = tmp_path / f"000001{label_format.suffix}"
    versions = damaged_text(label_format.text(LABELS).encode(), count=200)
    for labels in readable_versions(file, versions, lambda: label_format.read(file)):
        assert_plausible(labels.boxes)


@pytest.mark.parametrize(
    ("name", "pattern"),
    [("kitti", "label_2/000008.txt"), ("aimotive", "3d_body/*.json"), ("nuscenes", "sample_annotation.json")],
)
def test_a_datasets_labels(shared, tmp_path, name, pattern):
    root = shutil.copytree(shared(f"samples/{name}"), tmp_path / name)
    file = next(root.rglob(pattern))
    (drive,) = find_drives([root])

    def read():
        read_scenes.cache_clear()
        with open_bag(drive) as bag:
            return np.concatenate([message.boxes for message in bag.boxes("/labels")])

    for boxes in readable_versions(file, damaged_text(file.read_bytes(), count=40), read):
        assert_plausible(boxes)


class TestALazScan:
    @pytest.fixture
    def file(self, tmp_path):
        scan = laspy.create(point_format=1)
        scan.xyz = POINTS
        scan.write(tmp_path / "scan.laz")
        return tmp_path / "scan.laz"

    @staticmethod
    def read(file):
        with reading(file):
            return read_laz(file)

    def test_gives_its_points(self, file):
        np.testing.assert_allclose(self.read(file)[:, :3], POINTS, atol=1e-6)

    def test_with_any_damage(self, file):
        readable_versions(file, damaged_bytes(file.read_bytes(), count=200), lambda: self.read(file))

    @pytest.mark.parametrize("count", ["records", "chunks"])
    def test_that_states_billions_of_parts_is_refused(self, file, count):
        content = bytearray(file.read_bytes())
        (points_offset,) = struct.unpack_from("<I", content, POINTS_OFFSET_OFFSET)
        (table_offset,) = struct.unpack_from("<q", content, points_offset)
        struct.pack_into("<I", content, VLR_COUNT_OFFSET if count == "records" else table_offset + 4, 2**32 - 1)
        file.write_bytes(content)
        with pytest.raises(InputError, match=r"scan\.laz .* damaged"):
            self.read(file)
